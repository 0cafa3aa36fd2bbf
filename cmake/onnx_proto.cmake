# The messages of an ONNX file, generated from the standard's own definition into our namespace.

set(proto_dir ${CMAKE_CURRENT_BINARY_DIR}/proto)
file(READ ${ONNX_PROTO} definition)
string(REPLACE "package onnx;" "package onnxfuse.proto;" definition "${definition}")
if(NOT definition MATCHES "\noption optimize_for")
  string(APPEND definition "\noption optimize_for = LITE_RUNTIME;\n")
endif()
file(CONFIGURE OUTPUT ${proto_dir}/onnx-ml.proto CONTENT "@definition@" @ONLY)

add_custom_command(
  OUTPUT ${proto_dir}/onnx-ml.pb.cc ${proto_dir}/onnx-ml.pb.h
  COMMAND protobuf::protoc --cpp_out=. onnx-ml.proto
  WORKING_DIRECTORY ${proto_dir}
  DEPENDS ${proto_dir}/onnx-ml.proto)

add_library(onnxfuse_proto STATIC ${proto_dir}/onnx-ml.pb.cc)
target_include_directories(onnxfuse_proto SYSTEM PUBLIC ${proto_dir})
target_link_libraries(onnxfuse_proto PUBLIC protobuf::libprotobuf-lite)
