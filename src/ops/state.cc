#include "ops/state.h"

#include <array>

namespace onnxfuse::ops {

Value appended(OpContext& op, Value past, Value added, int axis) {
  const Value joined = ir::concat({past, added}, axis);
  const std::optional<Value> state = op.host().claim_state(past, axis, joined.size(axis), true);
  if (!state) return joined;
  const Value positions = op.builder().iota(added.size(axis)) + past.size(axis);
  return slice(overwrite(*state, axis, positions, added), axis, 0, joined.size(axis));
}

bool carries_state(const Operator& row) {
  constexpr std::array<std::string_view, 6> kOthers{"TensorScatter",
                                                    "LinearAttention",
                                                    "CausalConvWithState",
                                                    "com.microsoft.LinearAttention",
                                                    "com.microsoft.CausalConvWithState",
                                                    "com.microsoft.MultiHeadAttention"};
  return has_ragged_cache(row) || contains(kOthers, row.name);
}

bool has_ragged_cache(const Operator& row) {
  return row.name == "com.microsoft.GroupQueryAttention" ||
         row.name == "com.microsoft.SparseAttention";
}

}  // namespace onnxfuse::ops
