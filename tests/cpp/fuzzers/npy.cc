// Any bytes are either refused, or are an array that can be written and read back.

#include "model/npy.h"

#include "onnxfuse/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace onnxfuse;
  const auto to_file = [](const Tensor& tensor) {
    return model::npy_header(tensor).append(static_cast<const char*>(tensor.data()),
                                            tensor.bytes());
  };
  std::string file;
  try {
    file = to_file(model::parse_npy({data, size}));
  } catch (const InputError&) {
    return 0;
  }
  if (to_file(model::parse_npy(file)) != file) std::abort();
  return 0;
}
