// Weights that are quantised in blocks along their depth.
#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// The float32 weights [..., depth] of bytes [..., blocks, bytes], with scales and zero points
/// [..., blocks]. Their depth is ordered [field, block, byte], so that bytes stay side by side.
Value field_major_weights(Value bytes, int64_t bits, Value scales,
                          std::optional<Value> zero_points);

/// The last axis of the much smaller operand that multiplies those, in the same order.
Value field_major_rows(Value rows, int64_t bits);

/// A parameter for each `block` along an axis, as one for each of `size` elements.
Value spread_blocks(Value parameter, int axis, Dim block, Dim size);

/// Codes of float4_e2m1fn, as float32.
Value float4_values(Value codes);

}  // namespace onnxfuse::ops
