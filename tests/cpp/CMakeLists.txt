find_package(GTest REQUIRED)
include(GoogleTest)

# With the layers themselves rather than the library, which exports only the public API.
get_property(layers GLOBAL PROPERTY ONNXFUSE_LAYERS)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(unit_tests ${sources})
onnxfuse_batch(unit_tests)
target_link_libraries(unit_tests PRIVATE ${layers} GTest::gtest_main)
target_compile_definitions(unit_tests PRIVATE DEMO_FOLDER="${PROJECT_SOURCE_DIR}/examples/demo")
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST)

add_subdirectory(fuzzers)

# ONNX Runtime's wheel has its library, but not under the name by which programs ask for it.
list(TRANSFORM python_paths APPEND /onnxruntime/capi/libonnxruntime.so.* OUTPUT_VARIABLE patterns)
file(GLOB ort_libraries ${patterns})
if(ort_libraries)
  list(GET ort_libraries 0 ort_library)
  set(ORT_LIBRARY ${CMAKE_CURRENT_BINARY_DIR}/libonnxruntime.so.1)
  file(CREATE_LINK ${ort_library} ${ORT_LIBRARY} SYMBOLIC)
endif()

add_subdirectory(${PROJECT_SOURCE_DIR}/examples/cpp example)

if(TARGET through_onnxruntime)
  add_test(NAME Provider.RunsTheExample
    COMMAND through_onnxruntime ${PROJECT_SOURCE_DIR}/examples/demo/model.onnx)
  set_tests_properties(Provider.RunsTheExample PROPERTIES
    PASS_REGULAR_EXPRESSION "onnxfuse ran 16 nodes")
endif()

add_test(NAME Library.ExportsOnlyThePublicApi COMMAND nm -DC --defined-only $<TARGET_FILE:onnxfuse>)
set_tests_properties(Library.ExportsOnlyThePublicApi PROPERTIES
  PASS_REGULAR_EXPRESSION "onnxfuse::Session::run"
  FAIL_REGULAR_EXPRESSION " [A-Za-z] (std|google|hwy|fmt)::;onnxfuse::(model|ir|ops|compiler|backend|runtime|proto)::")

add_test(NAME InstalledPackage.BuildsTheExample COMMAND sh -ec [[
  "$0" --install "$1" --prefix installed
  "$0" -S "$2/examples/cpp" -B consumer -DCMAKE_PREFIX_PATH="$PWD/installed"
  "$0" --build consumer
  consumer/classify "$2/examples/demo/model.onnx"
  installed/bin/onnxfuse devices
  export PKG_CONFIG_PATH=$(dirname $(find installed -name onnxfuse.pc))
  cc -std=c99 -Wall -Wextra -pedantic -Werror "$2/examples/c/classify.c" -o classify_in_c \
    $(pkg-config --cflags --libs onnxfuse)
  LD_LIBRARY_PATH=$PKG_CONFIG_PATH/.. ./classify_in_c "$2/examples/demo/model.onnx" > from_c.txt
  test "$(tail -n +2 from_c.txt)" = "$(consumer/classify "$2/examples/demo/model.onnx")"
]] ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR})
