// Views as strides.
#pragma once

#include "compiler/plan/plan.h"

namespace onnxfuse::compiler {

/// Whether a back end runs the node whole, on operands in memory.
bool is_call(const ir::Node& node);

/// A call's operands are the arrays that it reads from memory, and then its programs.
int count_arrays(const ir::Node& call);
std::span<const ir::Node* const> arrays_of(const ir::Node& call);
std::span<const ir::Node* const> programs_of(const ir::Node& call);

/// Whether the node is a concatenation whose pieces are each stored in place.
bool is_assembled(const ir::Node& node);

/// Whether the node is the last step of quantising float32 to int8 or uint8.
inline bool is_cast_to_bytes(const ir::Node& node) {
  return node.is(ir::Op::Cast) && kBytes.has(node.type) && node.operand(0).type == DType::Float32;
}

/// Whether the node is the least or the greatest of a whole tensor, as dynamic quantisation needs.
bool is_overall_extreme(const ir::Node& node);

/// What lies under any views and reshapes.
const ir::Node& base_of(const ir::Node& node);

/// A node as the whole of `buffer`: at its own strides if it is an input, else dense.
Region whole_region(const ir::Node& node, int buffer);

/// Whether the node is a dense run of its base's elements.
bool lies_densely(const ir::Node& node);

/// Whether the node is a view of all its operand's elements, in their order.
bool keeps_order(const ir::Node& node);

/// Where the node's elements are, given where its base's are. Nothing if strides cannot say.
std::optional<Region> region_of(const ir::Node& node, Region base);

}  // namespace onnxfuse::compiler
