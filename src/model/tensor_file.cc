#include "model/tensor_file.h"

#include <strings.h>
#include <fstream>

#include "core/fail.h"
#include "model/misformat.h"
#include "model/npy.h"
#include "model/tensor_proto.h"
#include "platform/mapped_file.h"

namespace onnxfuse::model {

namespace {

bool has_extension(const std::filesystem::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

}  // namespace

NamedTensors read_tensors(const std::filesystem::path& path) {
  try {
    const MappedFile file(path);
    if (is_lfs_pointer(file.text())) fail<InputError>("{}", kLfsPointer);
    if (has_extension(path, ".npz")) return read_npz(path);
    if (has_extension(path, ".npy")) return {{"", parse_npy(file.text())}};
    proto::TensorProto proto;
    if (!proto.ParseFromString(std::string(file.text())) || !proto.has_data_type()) {
      fail<InputError>("it is not an ONNX TensorProto; use a .pb, .npy or .npz file");
    }
    return {{"", WeightReader(path).take(proto)->tensor()}};
  } catch (const std::system_error& error) {
    fail<InputError>("cannot read {}: {}", quote(path.string()), error.code().message());
  } catch (const Error& error) {
    fail<InputError>("cannot read {}: {}", quote(path.string()), error.what());
  }
}

void write_tensor(const Tensor& dense, const std::filesystem::path& path) {
  if (has_extension(path, ".npz"))
    fail<InputError>("cannot write {}; use a .npy or .pb file", quote(path.string()));
  const bool is_npy = has_extension(path, ".npy");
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
