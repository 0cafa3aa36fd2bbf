// The innermost loop of every matrix product.
#pragma once

#include <cstddef>
#include <cstdint>

#include "onnxfuse/dtype.h"

namespace onnxfuse::backend::cpu {

/// Six rows leave a register for each broadcast beside the accumulators, whether a processor has 16
/// registers and a panel two vectors, or 32 and four.
inline constexpr int64_t kMicroRows = 6;

/// A few rows times a panel. The rows are in the compute type of the panel, and may come in
/// segments, as the taps of a convolution do.
struct MicroProduct {
  const std::byte* const* rows;  // For each segment, one pointer for each row.
  int64_t segment_stride;        // In pointers.
  int64_t segments;
  int64_t skipped;  // Elements to skip at the start of each segment.
  int64_t depth;    // Elements to take from each.

  const std::byte* panel;
  int64_t panel_stride;  // In elements.

  std::byte* out;  // Whole vectors are written.
  int64_t out_stride;
  bool accumulates;

  const std::byte* prefetch;  // One line from here on is fetched for each element of depth.
};

using Microkernel = void (*)(const MicroProduct&);

/// The columns of a full panel of `type`, and those of one vector.
int64_t panel_width(DType type);
int64_t panel_unit(DType type);

/// For at most `kMicroRows` rows and one panel's columns. An int32 is four bytes: see `ir::MatMul`.
Microkernel find_microkernel(DType type, int64_t rows, int64_t columns);

}  // namespace onnxfuse::backend::cpu
