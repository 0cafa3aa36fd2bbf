// Products of uint8 and int8, whose right operand is packed in words of a few bytes of its depth.
#pragma once

#include <optional>

#include "backend/cpu/gemm/microkernel.h"
#include "ir/builder.h"

namespace onnxfuse::backend::cpu {

/// One way to multiply bytes, which gives the table a row for products and one for convolutions.
struct ByteKernel {
  std::string_view product_row;
  std::string_view convolution_row;
  std::string_view summary;
  DType word;
  std::optional<Microkernels> microkernels;  // If the processor has the instructions.

  /// With zeros along an axis, up to whole words.
  ir::Value padded(ir::Value bytes, int axis) const;

  /// Likewise, and then as words, the first byte in the lowest bits.
  ir::Value as_words(ir::Value bytes, int axis) const;
};

ByteKernel vnni_bytes();
ByteKernel simd_bytes();

}  // namespace onnxfuse::backend::cpu
