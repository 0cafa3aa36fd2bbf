# Embeds each file of src/backend/cuda/device as a string in `device_code`, under the file's name.

set(device_code_dir ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GLOB device_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/device/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_files})

set(strings "")
foreach(path IN LISTS device_files)
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND strings "inline constexpr std::string_view ${name} = R\"cuda(${text})cuda\";\n")
endforeach()

file(CONFIGURE OUTPUT ${device_code_dir}/backend/cuda/device_code.h @ONLY CONTENT [[
#pragma once
#include <string_view>
namespace onnxfuse::backend::cuda::device_code {
@strings@
}
]])
