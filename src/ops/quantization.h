// What the quantised operators share.
#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// Any number, narrow types included, as float32.
Value as_float(Value x);

/// Rounds to even, adds the zero point and saturates.
Value round_to(Value x, DType type, std::optional<Value> zero_point);

/// An input, if it is given.
std::optional<Value> optional_input(const OpContext& op, int index);

/// The float32 value of input `codes`, whose scale and zero point are scalars. The last may be
/// absent.
Value dequantized(const OpContext& op, int codes, int scale, int zero_point);

/// `x` in the type of the node's output, by the scale at that input and the zero point after it.
Value quantized(const OpContext& op, Value x, int scale);

struct DynamicBytes {
  Value codes;
  Value scale;
  Value zero_point;
};

/// As uint8, over the range of the whole tensor.
DynamicBytes quantize_by_range(Value x);

/// NumPy's `matmul` of bytes less their zero points, in int32. A zero point is a scalar, has an
/// entry for each row on the left or each column on the right, or is shaped to broadcast.
Value integer_matmul(Value left, std::optional<Value> left_zero, Value right,
                     std::optional<Value> right_zero);

/// The same, scaled to float32. The scales broadcast with the result.
Value scaled_matmul(Value left, Value left_scale, std::optional<Value> left_zero, Value right,
                    Value right_scale, std::optional<Value> right_zero);

Value qlinear_conv(OpContext& op);

}  // namespace onnxfuse::ops
