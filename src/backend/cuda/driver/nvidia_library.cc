#include "backend/cuda/driver/nvidia_library.h"

#include <filesystem>
#include <sstream>
#include <vector>

#include "core/fail.h"

namespace onnxfuse::backend::cuda {
namespace {

namespace fs = std::filesystem;

// An empty folder stands for the dynamic linker's own search.
std::vector<fs::path> folders_for(const std::string& file) {
  if (file.starts_with("libcuda.")) return {""};
  std::vector<fs::path> folders;
  if (const char* chosen = std::getenv("ONNXFUSE_CUDA_PATH")) {
    std::istringstream list(chosen);
    for (std::string folder; std::getline(list, folder, ':');) folders.emplace_back(folder);
    return folders;
  }
  const fs::path wheels = SharedLibrary::own_folder() / "../nvidia";
  return {wheels / "cu13/lib", wheels / "cudnn/lib", "", "/usr/local/cuda/lib64"};
}

}  // namespace

NvidiaLibrary::NvidiaLibrary(std::string_view title, const std::string& file,
                             std::string_view remedy)
    : title_(title), remedy_(remedy) {
  for (const fs::path& folder : folders_for(file)) {
    library_ = SharedLibrary::open(folder / file);
    if (library_) return;
  }
  fail<DeviceError>("{} ({}) was not found; {}", title, file, remedy);
}

void* NvidiaLibrary::address_of(const char* symbol) const {
  void* address = library_->find(symbol);
  if (address == nullptr)
    fail<DeviceError>("{} is too old, for it lacks {}; {}", title_, symbol, remedy_);
  return address;
}

}  // namespace onnxfuse::backend::cuda
