#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "platform/digest.h"

namespace onnxfuse {

/// A whole file, mapped for reading.
class MappedFile {
 public:
  /// Throws `std::system_error`.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return {static_cast<std::byte*>(data_), size_}; }
  std::string_view text() const { return {static_cast<char*>(data_), size_}; }

  /// The same for each mapping of a file, by any path, until the file is changed.
  Digest place_of(size_t offset) const;

 private:
  std::string identity_;
  void* data_ = nullptr;
  size_t size_;
};

}  // namespace onnxfuse
