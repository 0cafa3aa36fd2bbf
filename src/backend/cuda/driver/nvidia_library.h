#pragma once

#include <string>
#include <string_view>

#include "platform/shared_library.h"

namespace onnxfuse::backend::cuda {

/// One of NVIDIA's libraries, opened for the rest of the process's life.
class NvidiaLibrary {
 public:
  /// Looks where the dynamic linker does, then in NVIDIA's wheels beside our own, then in the
  /// toolkit. ONNXFUSE_CUDA_PATH, a list of folders, replaces all three for every library but the
  /// driver. Throws `DeviceError`, which ends with `remedy`.
  NvidiaLibrary(std::string_view title, const std::string& file, std::string_view remedy);

  template <typename Function>
  Function find(const char* symbol) const {
    return reinterpret_cast<Function>(address_of(symbol));
  }

 private:
  void* address_of(const char* symbol) const;

  std::string title_;
  std::string remedy_;
  std::optional<SharedLibrary> library_;
};

inline constexpr std::string_view kInstallLibraries =
    "install it with `pip install 'onnxfuse[cuda]'`, or with the CUDA 13 toolkit";

}  // namespace onnxfuse::backend::cuda

// A member that holds a function of `library`. NVIDIA's headers rename many by macro, to the
// version that they declare, so the name is expanded before it is quoted.
#define ONNXFUSE_QUOTE(name) #name
#define ONNXFUSE_IMPORT(name) \
  decltype(&::name) name = library.find<decltype(&::name)>(ONNXFUSE_QUOTE(name))
