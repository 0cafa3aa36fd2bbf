#pragma once

#include <filesystem>
#include <optional>

namespace onnxfuse {

/// A library that stays open for the rest of the process's life.
class SharedLibrary {
 public:
  /// A bare file name is looked for where the dynamic linker looks.
  static std::optional<SharedLibrary> open(const std::filesystem::path& file);

  /// The folder of the library that holds this code.
  static std::filesystem::path own_folder();

  /// Null if there is no such symbol.
  void* find(const char* symbol) const;

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  void* handle_;
};

}  // namespace onnxfuse
