#include "backend/cuda/shared_library.h"

#include <dlfcn.h>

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
  Dl_info self{};
  dladdr(reinterpret_cast<const void*>(&folders_for), &self);
  const fs::path wheels = fs::path(self.dli_fname).parent_path() / "../nvidia";
  return {wheels / "cu13/lib", wheels / "cudnn/lib", "", "/usr/local/cuda/lib64"};
}

}  // namespace

SharedLibrary::SharedLibrary(std::string_view title, const std::string& file,
                             std::string_view remedy)
    : title_(title), remedy_(remedy) {
  for (const fs::path& folder : folders_for(file)) {
    handle_ = dlopen((folder / file).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
  }
  fail<DeviceError>("{} ({}) was not found; {}", title, file, remedy);
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr)
    fail<DeviceError>("{} is too old, for it lacks {}; {}", title_, symbol, remedy_);
  return address;
}

}  // namespace onnxfuse::backend::cuda
