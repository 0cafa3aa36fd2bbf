# The licences of what a wheel contains besides our own code, as their packages installed them.

set(notices ${SKBUILD_METADATA_DIR}/licenses)
foreach(package libcli11-dev libfmt-dev libhwy-dev libminizip-dev libprotobuf-dev libxbyak-dev
    libxxhash-dev nlohmann-json3-dev)
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  install(FILES ${notice} DESTINATION ${notices}/${package} OPTIONAL)
endforeach()
# Debian's notices refer to these.
install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION ${notices} OPTIONAL)

foreach(package nanobind onnx)
  list(TRANSFORM python_paths APPEND /${package}-*.dist-info/licenses/* OUTPUT_VARIABLE patterns)
  file(GLOB texts LIST_DIRECTORIES false ${patterns})
  install(FILES ${texts} DESTINATION ${notices}/${package})
endforeach()
cmake_path(GET ONNX_PROTO PARENT_PATH onnx_folder)
install(FILES ${onnx_folder}/reference/ops/GGML_LICENSE DESTINATION ${notices}/ggml)
install(FILES ${PROJECT_SOURCE_DIR}/docs/third-party.md DESTINATION ${notices})
