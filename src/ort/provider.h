#pragma once

#include "ort/group.h"

namespace onnxfuse::ort {

/// The option by which ONNX Runtime chooses among the devices of a provider that is named.
inline constexpr const char* kDeviceIdKey = "device_id";

/// Serves one session of ONNX Runtime, on one device.
class Provider : public OrtEp {
 public:
  /// `copy_kernels` is null on the CPU.
  Provider(Device device, const OrtSessionOptions* settings, const OrtLogger* logger,
           const OrtKernelRegistry* copy_kernels);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims);

  Options options_;
  Ort::Logger logger_;
  const OrtKernelRegistry* copy_kernels_;
  bool has_whole_graph_ = false;  // Whether the last claim was of the main graph, as one group.
  std::vector<std::unique_ptr<Group>> groups_;
};

}  // namespace onnxfuse::ort
