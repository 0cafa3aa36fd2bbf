// Rewrites of a program, in the order in which `compile` applies them.
#pragma once

#include <map>

#include "compiler/constants.h"
#include "compiler/target.h"
#include "ir/builder.h"

namespace onnxfuse::compiler {

/// For the origin of a call, those of the nodes that it has taken the place of.
using Absorbed = std::map<int, std::vector<int>>;

/// Makes one step of each attention, however it is spelt.
ir::Program match_attention(const ir::Program& program, const Target& target, Absorbed& absorbed);

/// Runs float32 matmuls, convolutions and attention on operands that are rounded to a half type.
ir::Program lower_precision(const ir::Program& program, DType half);

/// Packs the operands of a matmul of bytes into words for our own GEMM. For a vendor's, makes it a
/// sum of floating-point products.
ir::Program shape_byte_products(const ir::Program& program, const Target& target);

/// Moves transposes from the operands of elementwise work, reductions, pads and concatenations to
/// their results, where they meet their inverses. The work then runs in the order in which its data
/// lies, and so do the buffers that it fills: channels last around convolutions, for one.
ir::Program sink_transposes(const ir::Program& program);

/// Replaces what is the same on every run by weights, unless that would take far more memory.
/// Appends those weights to `folded`.
ir::Program fold_constants(ir::Program program, Constants& constants,
                           std::vector<WeightPtr>& folded);

/// Folds the scales and shifts that follow a product into its weights and one bias, and makes one
/// product of those that share an input, such as Q, K and V.
ir::Program merge_layers(const ir::Program& program, Absorbed& absorbed);

/// Has our own GEMM read quantised weights as they are, instead of a dequantised copy.
ir::Program pack_quantized(const ir::Program& program);

/// Gives matmuls and convolutions the forms that the target runs best. Some become reductions.
ir::Program shape_products(const ir::Program& program, const Target& target);

/// Adds a copy wherever a call cannot take an operand as it lies, for each piece of a concatenation
/// that is better stored in place, and for each output that is not a buffer of its own.
ir::Program insert_copies(const ir::Program& program, const Target& target);

}  // namespace onnxfuse::compiler
