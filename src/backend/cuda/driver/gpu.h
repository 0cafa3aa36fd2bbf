#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace onnxfuse::backend::cuda {

/// What schedules and the compiler need to know of a GPU. The defaults are an H100's.
struct GpuTraits {
  std::string name = "NVIDIA H100";
  int architecture = 90;  // The compute capability, times ten.
  int multiprocessors = 132;
  int threads_per_multiprocessor = 2048;
  int shared_bytes_per_block = 227 << 10;  // For a kernel that opts in to more than 48 KiB.
  int64_t memory_bytes = 0;
  std::string pci_bus_id;

  /// Those of a common GPU of an architecture such as "sm_75".
  static GpuTraits typical_of(std::string_view architecture);

  /// Of the older GPU whose kernels ONNXFUSE_ARCHITECTURE has a newer one run, to test them.
  static std::optional<GpuTraits> emulated();

  bool has_clusters() const { return architecture >= 90; }
  bool has_wgmma() const { return architecture == 90; }
};

}  // namespace onnxfuse::backend::cuda
