# The lattices of GGUF's IQ formats are part of the standard, and come with the onnx package. Each
# becomes {points' width, the values of a coordinate, bits for each coordinate, hexadecimal digits}.

cmake_path(GET ONNX_PROTO PARENT_PATH onnx_folder)
set(codebooks ${onnx_folder}/reference/ops/_gguf_codebooks.py)
if(NOT EXISTS ${codebooks})
  message(FATAL_ERROR "${onnx_folder} is too old; onnxfuse builds against onnx 1.24")
endif()
file(READ ${codebooks} text)
string(REGEX REPLACE "[ \n\"]" "" text "${text}")
string(REGEX MATCHALL "[a-z0-9]+_grid:\\([^:}]*\\),\\)" entries "${text}")
list(TRANSFORM entries REPLACE "(.+)_grid:\\(([0-9]+),\\((.*)\\),([0-9]),\\((.*)\\),\\)"
  "X(\\1, \\2, (std::vector<int>{\\3}), \\4, \"\\5\")")
list(JOIN entries " " entries)
file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/generated/ops/gguf_codebooks.h
  CONTENT "#define ONNXFUSE_GGUF_CODEBOOKS(X) @entries@\n" @ONLY)
target_include_directories(onnxfuse_ops SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
