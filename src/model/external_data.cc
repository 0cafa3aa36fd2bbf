#include "model/external_data.h"

#include "core/fail.h"
#include "model/misformat.h"

namespace onnxfuse::model {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

fs::path ExternalData::resolve(const std::string& location) const {
  if (!model_) {
    fail<ModelError>("its data is in the file {}; load the model by its path, not from bytes",
                     quote(location));
  }
  const fs::path folder = fs::canonical(fs::absolute(*model_).parent_path());
  const fs::path named = (folder / location).lexically_normal();
  const bool is_plain =
      location.find('\0') == std::string::npos && fs::path(location).is_relative();
  if (is_plain && is_inside(named, folder)) {
    // In a Hugging Face cache, the model and its data are both links into one folder of blobs.
    const fs::path real = fs::canonical(named);
    if (is_inside(real, folder) || real.parent_path() == fs::canonical(*model_).parent_path()) {
      return real;
    }
  }
  fail<ModelError>("its data file {} is outside the model's folder; move it beside the model",
                   quote(location));
}

std::shared_ptr<const MappedFile> ExternalData::open(const std::string& location) {
  std::shared_ptr<const MappedFile>& file = files_[location];
  try {
    if (!file) file = std::make_shared<MappedFile>(resolve(location));
  } catch (const std::system_error& error) {
    fail<ModelError>("cannot read its data file {}: {}; keep that file beside the model",
                     quote(location), error.code().message());
  }
  if (is_lfs_pointer(file->text()))
    fail<ModelError>("cannot read its data file {}: {}", quote(location), kLfsPointer);
  return file;
}

}  // namespace onnxfuse::model
