#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "platform/digest.h"

namespace onnxfuse {

/// ONNXFUSE_CACHE_DIR, else one in the XDG cache. Empty for a user who has no home.
std::filesystem::path cache_folder();

/// Compiled kernels on disk, shared by all processes. Nothing that goes wrong here is an error: an
/// entry that is missing, damaged or cannot be written just means compiling again.
class DiskCache {
 public:
  static constexpr uintmax_t kDefaultLimit = uintmax_t{256} << 20;

  /// An empty folder turns the cache off.
  explicit DiskCache(std::filesystem::path folder, uintmax_t limit = kDefaultLimit)
      : folder_(std::move(folder)), limit_(limit) {}

  std::optional<std::string> read(const Digest& key) const;
  void write(const Digest& key, const std::string& content) const;

  /// Removes the entries that were used longest ago, until the rest are within the limit.
  void trim() const;

 private:
  std::filesystem::path path_of(const Digest& key) const;

  std::filesystem::path folder_;
  uintmax_t limit_;
};

}  // namespace onnxfuse
