// The innermost loops of a depthwise convolution.
#pragma once

#include <cstddef>
#include <cstdint>
#include "backend/cpu/gemm/finishing.h"
#include "onnxfuse/dtype.h"

namespace onnxfuse::backend::cpu {

/// With a window's weights, this many totals fit in 16 registers.
inline constexpr int kTogether = 7;

/// A block of pixels.
struct Filtering {
  const std::byte* const* taps;  // For each tap, a pointer for each of `rows` pixels.
  int64_t tap_count;
  int64_t rows;
  const float* filters;
  int64_t channels;
  float* out;                  // For an image of bytes, these are int32.
  const Finishing* finishing;  // If given, takes the place of `out`.
};

/// Each computes some of a block's pixels from `first` on, and all give the same bits.
struct Filters {
  using Routine = void (*)(const Filtering&, int64_t first);

  /// `width` and `stride` are those of the last spatial axis; a dilated window has no width.
  static Filters choose(DType image, int64_t channels, int64_t width, int64_t stride);

  Routine one;
  Routine several;     // `kTogether` of them.
  Routine neighbours;  // As many, all in one line.
};

}  // namespace onnxfuse::backend::cpu
