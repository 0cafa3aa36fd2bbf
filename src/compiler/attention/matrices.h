// Batches of matrices, under the reshapes and scalings that exporters put around them.
#pragma once

#include "ir/builder.h"

namespace onnxfuse::compiler {

/// Equal nodes are shared, so a guess at how a value was made is checked by making it again.
inline bool is_same(ir::Value a, ir::Value b) { return &a.node() == &b.node(); }

ir::Dims batch_of(ir::Value x);
ir::Value with_batch(ir::Value x, const ir::Dims& batch);

/// Whether `x` is its operand with the same rows under other leading axes; or the same matrices.
bool regroups_rows(ir::Value x);
bool regroups_batch(ir::Value x);

ir::Value transposed_matrices(ir::Value x);

/// Keys or values [b, heads, t, d], with each head once that several heads of queries share.
ir::Value distinct_heads(ir::Value x);

/// The halves of which `x` is the widened copy, under any views; or else `x`.
ir::Value unwidened(ir::Value x);

struct Scaled {
  ir::Value value;
  double factor;  // Positive.
};

std::optional<Scaled> as_scaled(ir::Value x);

/// Takes a factor out from under any views. It is 1 if there is none.
Scaled unscaled(ir::Value x);

}  // namespace onnxfuse::compiler
