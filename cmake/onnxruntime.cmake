# Finds ONNX Runtime's headers, or fetches them into the user's cache. Nothing links to its library.

option(ONNXFUSE_ORT "Build the plugin for ONNX Runtime" ON)
if(NOT ONNXFUSE_ORT)
  return()
endif()

set(ort_version 1.24.2)
if(DEFINED ENV{XDG_CACHE_HOME})
  set(ort_prefix $ENV{XDG_CACHE_HOME}/onnxfuse-build/onnxruntime)
else()
  set(ort_prefix $ENV{HOME}/.cache/onnxfuse-build/onnxruntime)
endif()

macro(find_ort_headers)
  find_path(ORT_INCLUDE_DIR onnxruntime_ep_c_api.h
    HINTS ${ort_prefix}/include ${ort_prefix}/onnxruntime-linux-x64-${ort_version}/include ${ARGN}
    PATH_SUFFIXES onnxruntime onnxruntime/core/session)
endmacro()

find_ort_headers()
if(ORT_INCLUDE_DIR)
  file(STRINGS ${ORT_INCLUDE_DIR}/onnxruntime_c_api.h too_old REGEX "define ORT_API_VERSION 2[23]$")
endif()
if(ORT_INCLUDE_DIR AND NOT too_old)
  return()
endif()
unset(ORT_INCLUDE_DIR CACHE)

find_program(CONDA_CLIENT NAMES micromamba mamba conda)
if(CONDA_CLIENT)
  execute_process(OUTPUT_QUIET COMMAND ${CONDA_CLIENT} create --yes --quiet --no-deps
    --prefix ${ort_prefix} --override-channels --channel conda-forge
    "onnxruntime-cpp=${ort_version}=*cpu*")
  find_ort_headers(NO_DEFAULT_PATH)
endif()

if(NOT ORT_INCLUDE_DIR)
  set(release https://github.com/microsoft/onnxruntime/releases/download/v${ort_version})
  set(archive ${PROJECT_BINARY_DIR}/onnxruntime.tgz)
  file(DOWNLOAD ${release}/onnxruntime-linux-x64-${ort_version}.tgz ${archive}
    TLS_VERIFY ON INACTIVITY_TIMEOUT 30 STATUS status)
  if(status MATCHES "^0;")
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${ort_prefix} PATTERNS "*/include/*")
  endif()
  find_ort_headers(NO_DEFAULT_PATH)
endif()

if(NOT ORT_INCLUDE_DIR)
  message(NOTICE "The headers of ONNX Runtime 1.24 or later were neither found nor fetched: "
    "building without its plugin. Set ORT_INCLUDE_DIR to their folder.")
endif()
