cmake_minimum_required(VERSION 3.22)
project(classify LANGUAGES CXX)

if(NOT TARGET onnxfuse::onnxfuse)
  find_package(onnxfuse REQUIRED)
endif()

add_executable(classify classify.cc)
target_link_libraries(classify PRIVATE onnxfuse::onnxfuse)

find_path(ORT_INCLUDE_DIR onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime)
find_library(ORT_LIBRARY onnxruntime)
if(ORT_INCLUDE_DIR AND ORT_LIBRARY)
  add_executable(through_onnxruntime through_onnxruntime.cc)
  target_include_directories(through_onnxruntime SYSTEM PRIVATE ${ORT_INCLUDE_DIR})
  target_link_libraries(through_onnxruntime PRIVATE onnxfuse::onnxfuse ${ORT_LIBRARY})
endif()
