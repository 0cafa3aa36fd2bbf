// Products of bytes or of bfloat16, whose right operand is packed in words of a few steps of depth.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "backend/cpu/gemm/microkernel.h"
#include "ir/builder.h"

namespace onnxfuse::backend::cpu {

/// One way to multiply them, which gives the table a row for products and one for convolutions.
struct WordKernel {
  std::string_view product_row;
  std::string_view convolution_row;
  std::string_view summary;
  DType row_type;  // Int8 if the instruction cannot take the unsigned bytes of a call.
  DType word;
  std::optional<Microkernels> microkernels;  // If the processor has the instructions.

  bool multiplies_bytes() const { return !is_float(row_type); }
  bool accepts(ir::Value call) const;

  /// Whether it pays, for a right operand with so many elements for each result.
  bool suits(ir::Value right, double depth) const;

  /// With zeros along an axis, up to whole words.
  ir::Value padded(ir::Value x, int axis) const;

  /// Likewise, and then as words, the first element in the lowest bits.
  ir::Value as_words(ir::Value x, int axis) const;

  /// The left operand in `row_type`; and what the sums of such rows lack, given the right one.
  ir::Value as_rows(ir::Value x) const;
  ir::Value completed(ir::Value sums, ir::Value right, const std::vector<int>& depth) const;
};

/// Best first.
std::vector<WordKernel> word_kernels();

}  // namespace onnxfuse::backend::cpu
