find_package(GTest REQUIRED)
include(GoogleTest)

# With the layers themselves rather than the library, which exports only the public API.
get_property(layers GLOBAL PROPERTY ONNXFUSE_LAYERS)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE ${layers} GTest::gtest_main)
target_compile_definitions(unit_tests PRIVATE DEMO_FOLDER="${PROJECT_SOURCE_DIR}/examples/demo")
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST)

add_subdirectory(${PROJECT_SOURCE_DIR}/examples/cpp example)

add_test(NAME InstalledPackage.BuildsTheExample COMMAND sh -ec [[
  "$0" --install "$1" --prefix installed
  "$0" -S "$2/examples/cpp" -B consumer -DCMAKE_PREFIX_PATH="$PWD/installed"
  "$0" --build consumer
  consumer/classify "$2/examples/demo/model.onnx"
  installed/bin/onnxfuse devices
]] ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR})
