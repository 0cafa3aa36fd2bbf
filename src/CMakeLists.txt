# Each layer uses only those above it.

onnxfuse_layer(platform USES Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(onnxfuse_platform SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
onnxfuse_layer(core USES onnxfuse_platform)
set_source_files_properties(core/device.cc PROPERTIES
  COMPILE_DEFINITIONS ONNXFUSE_VERSION="${PROJECT_VERSION}")

onnxfuse_layer(report USES onnxfuse_core nlohmann_json::nlohmann_json)
onnxfuse_embed(onnxfuse_report report/page/* report/page_parts.h onnxfuse::page_parts)

include(${PROJECT_SOURCE_DIR}/cmake/onnx_proto.cmake)
onnxfuse_layer(model USES onnxfuse_core onnxfuse_proto ${MINIZIP_LIBRARY})
onnxfuse_layer(ir USES onnxfuse_core)
onnxfuse_layer(ops USES onnxfuse_model onnxfuse_ir)
include(${PROJECT_SOURCE_DIR}/cmake/gguf_codebooks.cmake)
onnxfuse_layer(compiler PARTS plan passes attention padding memory fusion USES onnxfuse_ir)
onnxfuse_layer(backend USES onnxfuse_compiler)

onnxfuse_layer(backend/cpu PARTS simd jit tile gemm gemm/arm gemm/x86 conv attention
  USES onnxfuse_backend hwy::hwy)
# The routines keep vectors in arrays, which rules out the targets whose length is not fixed.
target_compile_definitions(onnxfuse_backend_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
target_compile_options(onnxfuse_backend_cpu PRIVATE -fno-strict-aliasing)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  # The least that we run on is x86-64-v2, as for NumPy.
  target_compile_options(onnxfuse_backend_cpu PRIVATE -march=x86-64-v2)
  target_compile_definitions(onnxfuse_backend_cpu PRIVATE HWY_DISABLE_PCLMUL_AES)
  find_path(XBYAK_INCLUDE_DIR xbyak/xbyak.h REQUIRED)
  target_include_directories(onnxfuse_backend_cpu SYSTEM PRIVATE ${XBYAK_INCLUDE_DIR})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  # Highway's NEON includes the instructions for AES. We use none, so any Arm processor will do.
  target_compile_options(onnxfuse_backend_cpu PRIVATE -march=armv8-a+crypto)
  target_compile_definitions(onnxfuse_backend_cpu PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()

if(CUDA_INCLUDE_DIRS)
  onnxfuse_layer(backend/cuda PARTS driver runtime codegen gemm conv libraries attention
    USES onnxfuse_backend)
  onnxfuse_embed(onnxfuse_backend_cuda backend/cuda/*.cuh backend/cuda/device_code.h
    onnxfuse::backend::cuda::device_code)
  target_include_directories(onnxfuse_backend_cuda SYSTEM PRIVATE ${CUDA_INCLUDE_DIRS})
else()
  onnxfuse_layer(backend/cuda/absent USES onnxfuse_backend)
endif()

onnxfuse_layer(runtime PARTS script trace session USES onnxfuse_ops onnxfuse_backend)

onnxfuse_layer(serving PARTS batching USES onnxfuse_runtime nlohmann_json::nlohmann_json)

onnxfuse_layer(c_api USES onnxfuse_core)

if(ORT_INCLUDE_DIR AND ONNXFUSE_ORT)
  onnxfuse_layer(ort USES onnxfuse_runtime)
  target_include_directories(onnxfuse_ort SYSTEM PRIVATE ${ORT_INCLUDE_DIR})
else()
  onnxfuse_layer(ort/absent USES onnxfuse_core)
endif()

get_property(layers GLOBAL PROPERTY ONNXFUSE_LAYERS)
add_library(onnxfuse SHARED)
add_library(onnxfuse::onnxfuse ALIAS onnxfuse)
target_link_libraries(onnxfuse PRIVATE ${layers})
target_compile_features(onnxfuse PUBLIC cxx_std_20)
target_include_directories(onnxfuse PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(onnxfuse PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--exclude-libs,ALL
  LINKER:-z,nodelete)

# The command sees only the public API.
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(onnxfuse_cli ${cli_sources})
onnxfuse_batch(onnxfuse_cli)
set_target_properties(onnxfuse_cli PROPERTIES OUTPUT_NAME onnxfuse)
target_include_directories(onnxfuse_cli PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(onnxfuse_cli PRIVATE
  onnxfuse onnxfuse_options fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
