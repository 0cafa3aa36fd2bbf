# Options shared by all of the project's own code.
add_library(onnxfuse_options INTERFACE)
target_include_directories(onnxfuse_options INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(onnxfuse_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
  $<$<BOOL:${ONNXFUSE_WERROR}>:-Werror>
  # A multiply and an add are fused only where the code says so: results depend on it.
  -ffp-contract=off
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)

# Most of the time to compile or lint a file goes on its headers, so neighbours share a unit. Names
# that are private to a file must therefore differ within its folder.
function(onnxfuse_batch target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
endfunction()

# One layer of the engine: every source in a folder of src/, and what it may use.
function(onnxfuse_layer folder)
  string(REPLACE "/" "_" name "onnxfuse_${folder}")
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cc)
  add_library(${name} OBJECT ${sources})
  onnxfuse_batch(${name})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PUBLIC onnxfuse_options fmt::fmt ${ARGN})
  set_property(GLOBAL APPEND PROPERTY ONNXFUSE_LAYERS ${name})
endfunction()
