foreach(program batcher_load host_time)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE onnxfuse onnxfuse_options)
endforeach()
