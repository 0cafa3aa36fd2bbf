cmake_minimum_required(VERSION 3.22)
project(classify LANGUAGES CXX)

if(NOT TARGET onnxfuse::onnxfuse)
  find_package(onnxfuse REQUIRED)
endif()

add_executable(classify classify.cc)
target_link_libraries(classify PRIVATE onnxfuse::onnxfuse)
