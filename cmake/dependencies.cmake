# Finds what the engine is built from. `make setup` installs all of it.

find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(hwy 1.0.3 REQUIRED)
find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(MINIZIP_LIBRARY minizip REQUIRED)

# Shared by default, for Debian's static build is not position-independent.
find_package(Protobuf REQUIRED)

if(ONNXFUSE_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy
    ${SKBUILD_SABI_COMPONENT})
else()
  find_package(Python 3.10 COMPONENTS Interpreter)
endif()

# Where the Python interpreter finds packages, some of which carry files that we build from.
if(Python_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import sys; print(';'.join(sys.path), end='')"
    OUTPUT_VARIABLE python_paths)
endif()

find_file(ONNX_PROTO onnx-ml.proto HINTS ${python_paths} PATH_SUFFIXES onnx REQUIRED
  DOC "onnx-ml.proto, from the onnx Python package")

# NVIDIA's headers, from its wheels or from a toolkit. The libraries are opened at run time.
option(ONNXFUSE_CUDA "Build the CUDA back end if NVIDIA's headers are found" ON)
if(ONNXFUSE_CUDA)
  foreach(header cuda.h nvrtc.h cublasLt.h cudnn.h crt/host_defines.h nvtx3/nvToolsExt.h)
    string(MAKE_C_IDENTIFIER "CUDA_DIR_${header}" folder)
    find_path(${folder} ${header} HINTS ${python_paths} ENV CUDA_PATH PATHS /usr/local/cuda
      PATH_SUFFIXES nvidia/cu13/include nvidia/cudnn/include include)
    list(APPEND CUDA_INCLUDE_DIRS ${${folder}})
  endforeach()
  if(CUDA_DIR_cuda_h)
    file(STRINGS ${CUDA_DIR_cuda_h}/cuda.h cuda_13 REGEX "#define CUDA_VERSION 13")
  endif()
  if(CUDA_INCLUDE_DIRS MATCHES "NOTFOUND" OR NOT cuda_13)
    message(NOTICE "The headers of CUDA 13 were not found: building for the CPU only.")
    unset(CUDA_INCLUDE_DIRS)
  endif()
endif()
