#include "model/tensor_file.h"

#include <fstream>

#include "core/fail.h"
#include "core/mapped_file.h"
#include "model/npy.h"
#include "model/tensor_proto.h"

namespace onnxfuse::model {

Tensor read_tensor(const std::filesystem::path& path) {
  try {
    const MappedFile file(path);
    if (path.extension() == ".npy") return parse_npy(file.text());
    proto::TensorProto proto;
    if (!proto.ParseFromString(std::string(file.text())) || !proto.has_data_type()) {
      fail<InputError>("it is not an ONNX TensorProto; use a .pb or .npy file");
    }
    ExternalData external(path);
    return take_weight(proto, external)->tensor();
  } catch (const std::system_error& error) {
    fail<InputError>("cannot read {}: {}", quote(path.string()), error.code().message());
  } catch (const Error& error) {
    fail<InputError>("cannot read {}: {}", quote(path.string()), error.what());
  }
}

void write_tensor(const Tensor& dense, const std::filesystem::path& path) {
  const bool is_npy = path.extension() == ".npy";
  const std::string header = is_npy ? npy_header(dense) : "";
  if (!is_npy && dense.bytes() >= std::numeric_limits<int>::max()) {
    fail<InputError>("a .pb file cannot hold {}, which is over 2 GB", dense.describe());
  }
  std::ofstream file(path, std::ios::binary);
  if (is_npy) {
    file << header << std::string_view(static_cast<const char*>(dense.data()), dense.bytes());
  } else {
    to_proto(dense).SerializeToOstream(&file);
  }
  if (!file.flush()) {
    fail<InputError>("cannot write {}: {}", quote(path.string()),
                     std::generic_category().message(errno));
  }
}

}  // namespace onnxfuse::model
