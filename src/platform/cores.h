#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace onnxfuse {

/// The cores that the affinity mask and the container's quota allow.
int available_cores();

/// The size of the processor's last level of cache, or a typical one if the system does not say.
int64_t largest_cache_bytes();

/// The tightest CPU quota of this process's control groups and their ancestors, in either version,
/// in whole cores. `root` stands for the root of the file system.
std::optional<int> quota_in_cores(const std::filesystem::path& root);

}  // namespace onnxfuse
