#pragma once

#include <optional>

#include "onnxfuse/dtype.h"

namespace onnxfuse::compiler {

/// What the compiler needs to know of a device.
struct Target {
  /// Whether a step has a fixed cost that outweighs some wasted work within one.
  bool steps_are_costly = false;

  /// Whether matmul and convolution are our own. Those take their weights at any strides, and any
  /// pointwise kernel as an epilogue. A vendor's take only BLAS layouts and `SimpleEpilogue`.
  bool has_own_gemm = true;

  /// Whether a scatter needs the updates of each row to be neighbours.
  bool scatters_in_parallel = false;

  /// Of one key or value, for attention to be a single step.
  int64_t most_head_bytes = INT64_MAX;

  /// The type in which to run float32 matmuls, convolutions and attention.
  std::optional<DType> precision;
};

}  // namespace onnxfuse::compiler
