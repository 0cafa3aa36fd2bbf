// Finds the dequantisation behind a product's weights, so that a back end can pack their codes.
#pragma once

#include "ir/builder.h"

namespace onnxfuse::backend {

/// `(codes - zero) * scale`, each with the weights' leading axes and then the axes of their depth.
/// A block is the axes along which neither parameter changes.
struct QuantizedWeights {
  ir::Value rows;   // That they are multiplied by.
  ir::Value codes;  // Int32, from 0.
  ir::Value zero;
  ir::Value scale;
  int bits;
  int leading;
  std::vector<int> order;  // With a block's axes last.
  ir::Dims outer;          // With 1 for each of them.
  ir::Dim block = 1;
  decltype(ir::Coding::levels) levels;  // Which then stand in place of `codes - zero`.

  ir::Coding coding() const;

  /// Whether the zero points are known to be integers that a byte holds.
  bool has_whole_zeros() const;

  /// With the depth in the order of the blocks.
  ir::Value rows_by_block() const;

  /// [leading..., blocks, block].
  ir::Value codes_by_block() const;

  /// `scale` or `zero`, as [leading..., blocks].
  ir::Value for_each_block(ir::Value parameter) const;
};

/// Of a matmul of two matrices, or a grouped one, if its weights are constant.
std::optional<QuantizedWeights> as_quantized_weights(ir::Value call);

/// Smaller weights cost nothing to dequantise.
bool has_large_weights(ir::Value call);

}  // namespace onnxfuse::backend
