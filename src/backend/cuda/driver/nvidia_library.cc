#include "backend/cuda/driver/nvidia_library.h"

#include <cuda.h>

#include <filesystem>
#include <sstream>
#include <vector>

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

namespace fs = std::filesystem;

// An empty folder stands for the dynamic linker's own search.
std::vector<fs::path> folders_for(const std::string& file) {
  if (file == kDriverFile) return {""};
  std::vector<fs::path> folders;
  if (const char* chosen = std::getenv("ONNXFUSE_CUDA_PATH")) {
    std::istringstream list(chosen);
    for (std::string folder; std::getline(list, folder, ':');) folders.emplace_back(folder);
    return folders;
  }
  const fs::path wheels = SharedLibrary::own_folder() / "../nvidia";
  for (const char* wheel : {"cu13", "cuda_nvrtc", "cublas", "cudnn"})
    folders.push_back(wheels / wheel / "lib");
  return concatenated(folders, {"", "/usr/local/cuda/lib64"});
}

}  // namespace

NvidiaLibrary::NvidiaLibrary(std::string_view title, const std::vector<std::string>& files,
                             std::string_view remedy)
    : title_(title), remedy_(remedy) {
  for (const std::string& file : files) {
    for (const fs::path& folder : folders_for(file)) {
      library_ = SharedLibrary::open(folder / file);
      if (library_) return;
    }
  }
  fail<DeviceError>("{} ({}) was not found; {}", title, join(files, " or "), remedy);
}

NvidiaLibrary NvidiaLibrary::of_toolkit(std::string_view title, std::string_view stem) {
  const std::vector majors =
      driver_version().value_or(CUDA_VERSION) < 13000 ? std::vector{12} : std::vector{13, 12};
  return {
      title, map_to_vector(majors, [&](int major) { return fmt::format("{}.so.{}", stem, major); }),
      fmt::format("install it with `pip install 'onnxfuse[cuda{0}]'`, or with the CUDA {0} toolkit",
                  majors[0])};
}

std::optional<int> driver_version() {
  const std::optional<SharedLibrary> driver = SharedLibrary::open(kDriverFile);
  if (!driver) return std::nullopt;
  int version = 0;
  reinterpret_cast<decltype(&cuDriverGetVersion)>(driver->find("cuDriverGetVersion"))(&version);
  return version;
}

void* NvidiaLibrary::address_of(const char* symbol) const {
  void* address = library_->find(symbol);
  if (address == nullptr)
    fail<DeviceError>("{} is too old, for it lacks {}; {}", title_, symbol, remedy_);
  return address;
}

}  // namespace onnxfuse::backend::cuda
