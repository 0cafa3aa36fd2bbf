# Options shared by all of the project's own code.
add_library(onnxfuse_options INTERFACE)
target_include_directories(onnxfuse_options INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(onnxfuse_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
  $<$<BOOL:${ONNXFUSE_WERROR}>:-Werror>
  # A multiply and an add are fused only where the code says so: results depend on it.
  -ffp-contract=off
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)

# Most of the time to compile or lint a file goes on its headers, so up to twelve neighbours share a
# unit. Names that are private to a file must therefore differ within its folder.
function(onnxfuse_batch target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    # Highway has such a file include itself for each instruction set, so it stays alone.
    file(STRINGS ${source} includes_itself REGEX "define HWY_TARGET_INCLUDE")
    if(NOT includes_itself)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME folder)
      list(LENGTH seen_in_${folder} seen)
      list(APPEND seen_in_${folder} ${source})
      math(EXPR batch "${seen} / 12")
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${batch})
    endif()
  endforeach()
endfunction()

# One layer of the engine: the sources in a folder of src/ and in its PARTS, and what it USES.
function(onnxfuse_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "PARTS;USES")
  string(REPLACE "/" "_" name "onnxfuse_${folder}")
  set(root ${PROJECT_SOURCE_DIR}/src/${folder})
  list(TRANSFORM layer_PARTS REPLACE ".+" "${root}/\\0/*.cc")
  file(GLOB sources CONFIGURE_DEPENDS ${root}/*.cc ${layer_PARTS})
  add_library(${name} OBJECT ${sources})
  onnxfuse_batch(${name})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PUBLIC onnxfuse_options fmt::fmt ${layer_USES})
  set_property(GLOBAL APPEND PROPERTY ONNXFUSE_LAYERS ${name})
endfunction()
