// Products with panels of quantised weights. The columns of a panel are whole vectors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ir/node.h"

namespace onnxfuse::backend::cpu {

using ir::Coding;

struct CodedPanel {
  Coding coding;
  const int32_t* words;
  int64_t stride;
  int64_t terms;
};

/// Expands `count` rows of a panel from `first` on, both on whole words, at the panel's stride.
void dequantize(const CodedPanel& panel, int64_t first, int64_t count, float* out);

/// One row of floats times the panel, which is expanded in registers.
void multiply_row(const float* row, const CodedPanel& panel, float* out);

/// A stretch of a row, quantised to bytes. Each eight lie as the nibbles of a word do: the four low
/// ones, and then the four high ones.
struct RowBytes {
  static constexpr int64_t kCount = 32;

  std::array<int8_t, kCount> codes;
  float scale;
  float sum;  // Of the codes.
};

/// Rows of bytes times a panel of 4-bit codes, whose blocks are whole stretches.
struct NibbleKernel {
  void (*quantize)(const float* row, int64_t terms, RowBytes* out);
  void (*multiply)(const std::byte* const* rows, int64_t count, const CodedPanel& panel, float* out,
                   int64_t out_stride);
};

/// If the processor has the instructions.
std::optional<NibbleKernel> find_nibble_kernel();

}  // namespace onnxfuse::backend::cpu
