add_executable(host_time host_time.cc)
target_link_libraries(host_time PRIVATE onnxfuse onnxfuse_options)
