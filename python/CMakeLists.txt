find_package(nanobind CONFIG REQUIRED HINTS ${python_paths} PATH_SUFFIXES nanobind/cmake)

file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(_native STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN onnxfuse
  ${sources})
onnxfuse_batch(_native)
target_link_libraries(_native PRIVATE onnxfuse onnxfuse_options fmt::fmt Python::NumPy)

file(GLOB modules CONFIGURE_DEPENDS onnxfuse/*.py onnxfuse/*.pyi onnxfuse/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  configure_file(${module} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${name} COPYONLY)
endforeach()
