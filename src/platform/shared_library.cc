#include "platform/shared_library.h"

#include <dlfcn.h>

namespace onnxfuse {

std::optional<SharedLibrary> SharedLibrary::open(const std::filesystem::path& file) {
  void* const handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  return handle != nullptr ? std::optional(SharedLibrary(handle)) : std::nullopt;
}

std::filesystem::path SharedLibrary::own_folder() {
  Dl_info self{};
  dladdr(reinterpret_cast<const void*>(&own_folder), &self);
  return std::filesystem::path(self.dli_fname).parent_path();
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

}  // namespace onnxfuse
