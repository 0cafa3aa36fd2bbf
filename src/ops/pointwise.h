// What the families of pointwise operators share.
#pragma once

#include "ops/operator.h"

namespace onnxfuse::ops {

/// Before opset 7, these said how the second operand lines up with the first.
inline constexpr std::string_view kLegacyBroadcast = "axis:int broadcast:int";

/// The second input, with the axes that `kLegacyBroadcast` implies.
inline Value second_operand(OpContext& op) {
  const Value b = op.input(1);
  if (!op.flag("broadcast") || !op.has("axis")) return b;
  const int trailing = op.input(0).rank() - op.axis(op.integer("axis")) - b.rank();
  return unsqueeze(b, integers(b.rank(), b.rank() + trailing));
}

template <Op kOp>
Value unary(OpContext& op) {
  return ir::map(kOp, {op.input(0)});
}

template <Op kOp>
Value binary(OpContext& op) {
  return ir::map(kOp, {op.input(0), second_operand(op)});
}

}  // namespace onnxfuse::ops
