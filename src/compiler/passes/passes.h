// The rewrites of a program. `compile` has their order.
#pragma once

#include <map>

#include "compiler/plan/constants.h"
#include "compiler/plan/padding.h"
#include "compiler/plan/target.h"

namespace onnxfuse::compiler {

/// What the passes over one program share.
struct Context {
  const Target& target;
  Constants& constants;

  /// Null unless there is padding to skip.
  const Padding* padding = nullptr;

  /// As in the plan.
  std::optional<RowEnds> packed;

  /// For an origin, why it is computed on padding.
  std::map<int, std::string_view> unpacked;

  /// For the origin of a call, those of the nodes that it has taken the place of.
  std::map<int, std::vector<int>> absorbed;

  /// For an origin, the rows of the table that have turned its calls into other primitives.
  std::map<int, std::vector<std::string_view>> decomposed;

  /// For the origin of a matmul, why it did not become part of an attention.
  std::map<int, std::string> unmatched;

  /// For the origin of a product with quantised weights, why it is no product of codes. The reason
  /// is empty if its other operand is not quantised.
  std::map<int, std::string_view> in_floats;

  /// The constants that have been computed.
  std::vector<WeightPtr> folded;

  /// Sorted, and each once.
  std::vector<int> with_absorbed(const std::vector<int>& origins) const;

  /// The node's own origin and, for a call, those that it has absorbed.
  std::vector<int> origins_of(const ir::Node& node) const;
};

inline constexpr std::string_view kNoByteKernel =
    "this device has no kernel for such codes in this shape";

/// Spells determinants as loops, if they are many and tiny or the target has no kernel for them.
void expand_determinants(ir::Program& program, Context& context);

/// Makes one step of each attention that some row of the table accepts, however it is spelt.
void match_attention(ir::Program& program, Context& context);

/// Runs on the computed tokens alone all the work whose padding no output depends on.
void skip_padding(ir::Program& program, Context& context);

/// Stores the parts of attention's programs that are not plain arithmetic and have only one element
/// for each query, key or distance. The call computes all the rest.
void inline_scores(ir::Program& program, Context& context);

/// Separates the masks from the rest of the scores, and finds the cells that they hide or spare.
void mark_cells(ir::Program& program, Context& context);

/// Has pools, concatenations and views move the codes themselves, where they stand between a
/// dequantisation and a quantisation that agree.
void keep_bytes(ir::Program& program, Context& context);

/// Makes a scaled product of bytes of each matmul or convolution of two dequantised operands, where
/// a row of the table multiplies bytes. These may be integers or float8.
void match_byte_products(ir::Program& program, Context& context);

/// If the target asks for it, spells each large matrix of float weights as a model that was
/// quantised by blocks would.
void quantize_weights(ir::Program& program, Context& context);

/// Runs float32 matmuls, convolutions and attention on operands that are rounded to the target's
/// precision, if it has one.
void lower_precision(ir::Program& program, Context& context);

/// `choose_implementations` for products of bytes alone. It runs early, for a row may make float
/// products of them, which the passes in between then treat like any other.
void choose_integer_products(ir::Program& program, Context& context);

/// Moves transposes from the operands of elementwise work, reductions, pads and concatenations to
/// their results, where they meet their inverses. The work then runs in the order in which its data
/// lies, and so do the buffers that it fills: channels last around convolutions, for one.
void sink_transposes(ir::Program& program, Context& context);

/// Replaces what is the same on every run by weights, unless that would take far more memory.
void fold_constants(ir::Program& program, Context& context);

/// Where the table asks for it, folds the scales and shifts that follow a product into its weights
/// and one bias, and makes one product of those that share an input, such as Q, K and V.
void merge_layers(ir::Program& program, Context& context);

/// Picks a row of the table for each matmul, convolution and attention, and lets it lower the call.
void choose_implementations(ir::Program& program, Context& context);

/// Makes one call of those that multiply the same rows by codes, where their row can, and one of
/// each step that they then all take alike.
void join_siblings(ir::Program& program, Context& context);

/// Makes two of a reduction where that saves a pass or short reads. The extremes of a normalised
/// tensor are taken by rows first, in the kernel that makes those, and short innermost axes are
/// taken last.
void split_reductions(ir::Program& program, Context& context);

/// Takes the division and the rounding out of each quantisation to bytes, where cheaper steps do.
void shorten_quantization(ir::Program& program, Context& context);

/// Adds a copy wherever a call cannot take an operand as it lies, for each piece of a concatenation
/// that is better stored in place, and for each output that is not a buffer of its own.
void insert_copies(ir::Program& program, Context& context);

}  // namespace onnxfuse::compiler
