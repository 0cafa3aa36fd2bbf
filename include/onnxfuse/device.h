#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "onnxfuse/export.h"

namespace onnxfuse {

struct ONNXFUSE_API Device {
  enum class Kind : uint8_t { Cpu, Cuda };

  Kind kind = Kind::Cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::Cuda, index}; }

  /// Reads "cpu", "cuda" or "cuda:N".
  static Device parse(std::string_view text);

  bool is_cpu() const { return kind == Kind::Cpu; }
  std::string name() const;
  bool operator==(const Device&) const = default;
};

/// A CUDA stream: the value of a `cudaStream_t` or `CUstream`. Zero is the default stream.
enum class Stream : uintptr_t {};

/// Makes a GPU the calling thread's current device until the scope ends, as other libraries expect
/// when they are asked about a tensor on it. Does nothing for the CPU.
class ONNXFUSE_API DeviceScope {
 public:
  explicit DeviceScope(Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  std::shared_ptr<void> current_;
};

/// A device or an optional library, as found on this machine.
struct Component {
  std::string name;    ///< "cpu", "cuda:0", "NVRTC" and so on.
  bool available;      ///< Whether it can be used.
  std::string detail;  ///< What it is; or why it is not available, and how to get it.
};

ONNXFUSE_API std::vector<Component> devices();
ONNXFUSE_API std::vector<Component> libraries();

ONNXFUSE_API std::string_view version();

}  // namespace onnxfuse
