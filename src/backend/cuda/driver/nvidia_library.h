#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "platform/shared_library.h"

namespace onnxfuse::backend::cuda {

/// One of NVIDIA's libraries, opened for the rest of the process's life.
class NvidiaLibrary {
 public:
  /// Takes the first of the files that it finds. It looks in NVIDIA's wheels beside our own, then
  /// where the dynamic linker does, then in the toolkit. ONNXFUSE_CUDA_PATH, a list of folders,
  /// replaces all three for every library but the driver. Throws `DeviceError`, which ends with
  /// `remedy`.
  NvidiaLibrary(std::string_view title, const std::vector<std::string>& files,
                std::string_view remedy);

  /// One that comes in a version for each CUDA: the newest that the driver can run.
  static NvidiaLibrary of_toolkit(std::string_view title, std::string_view stem);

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

inline constexpr const char* kDriverFile = "libcuda.so.1";

/// The newest CUDA that the driver supports, as in 12040 for 12.4, if there is a driver.
std::optional<int> driver_version();

}  // namespace onnxfuse::backend::cuda

// A member that holds a function of `library`. NVIDIA's headers rename many by macro, to the
// version that they declare, so the name is expanded before it is quoted.
#define ONNXFUSE_QUOTE(name) #name
#define ONNXFUSE_IMPORT(name) \
  decltype(&::name) name = library.find<decltype(&::name)>(ONNXFUSE_QUOTE(name))
