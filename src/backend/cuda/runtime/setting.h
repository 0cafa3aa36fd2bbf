#pragma once

#include "backend/cuda/runtime/queue.h"

namespace onnxfuse::backend::cuda {

/// What binding a step needs. None of it needs a GPU.
struct Setting {
  const GpuTraits& gpu;
  FunctionCache& functions;
  bool allows_tf32;
  std::optional<int64_t> memory_limit;
};

}  // namespace onnxfuse::backend::cuda
