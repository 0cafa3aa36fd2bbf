// What the launches of both attention kernels are made of.
#pragma once

#include "backend/attention.h"
#include "backend/cuda/attention/program_source.h"
#include "backend/cuda/runtime/queue.h"
#include "backend/cuda/runtime/setting.h"

namespace onnxfuse::backend::cuda {

/// An attention step that is being bound.
struct GpuAttention : BoundAttention {
  GpuAttention(const Call& call, const Binder& binder, const Setting& setting);

  /// The kernel whose source is `constants`, what both kernels share, and `code()`. The step
  /// remembers it.
  FunctionPtr function(const std::string& constants, int shared_bytes,
                       const std::function<std::string()>& code) const;

  /// The last of either kernel.
  void add_program_arguments(Arguments& arguments) const;

  const Call& call;
  const Binder& binder;
  const Setting& setting;
};

/// Whether the strides between rows are all multiples of `elements`.
bool has_row_strides_of(const Array& array, int64_t elements);

}  // namespace onnxfuse::backend::cuda
