// The GPU's launch for each kind of step.
#pragma once

#include "backend/cuda/queue.h"

namespace onnxfuse::backend::cuda {

/// What binding a step needs. None of it needs a GPU.
struct Setting {
  const GpuTraits& gpu;
  FunctionCache& functions;
  bool allows_tf32;
};

LaunchPtr bind_kernel(const Kernel& kernel, const Binder& binder, const Setting& setting);
LaunchPtr bind_matmul(const Call& call, const Binder& binder, const Setting& setting);
LaunchPtr bind_convolution(const Call& call, const Binder& binder, const Setting& setting);
LaunchPtr bind_attention(const Call& call, const Binder& binder, const Setting& setting);
LaunchPtr bind_scatter(const Call& call, const Binder& binder, const Setting& setting);
LaunchPtr bind_scan(const Call& call, const Binder& binder, const Setting& setting);
LaunchPtr bind_sort(const Call& call, const Binder& binder, const Setting& setting);

/// The longest key or value whose tiles fit in registers and shared memory.
int64_t most_head_bytes(const GpuTraits& gpu);

/// These throw `DeviceError` if the library is missing.
std::string cublas_version();
std::string cudnn_version();

}  // namespace onnxfuse::backend::cuda
