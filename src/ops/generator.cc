// Operators that make a tensor from little or nothing.

#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

Value constant(OpContext& op) {
  ir::Builder& builder = op.builder();
  const auto floats = [&](const std::vector<float>& values) {
    return builder.literal(DType::Float32, {values.size()}, map_to_vector(values, [](float value) {
                             return ir::Scalar(ir::bits_of_real(value));
                           }));
  };
  if (op.has("value_int")) return builder.integer(DType::Int64, op.integer("value_int"));
  if (op.has("value_ints")) return builder.vector(*op.dims(1, "value_ints"));
  if (op.has("value_float")) return builder.real(DType::Float32, op.real("value_float", 0));
  if (const auto* values = op.node().attribute<std::vector<float>>("value_floats")) {
    return floats(*values);
  }
  return builder.constant(std::get<WeightPtr>(op.node().attributes.begin()->second));
}

Value constant_of_shape(OpContext& op) {
  if (!op.has("value")) return full(op.builder(), DType::Float32, op.sizes(0), 0);
  const Value value = constant(op);
  if (value.size() != 1) op.reject("its value, {}, must have one element", value.describe());
  return broadcast_to(reshape(value, {}), op.sizes(0));
}

Value range(OpContext& op) {
  const auto bound = [&](int index) {
    return op.builder().literal(op.input(index).type(), {}, {op.dim(index)});
  };
  const Value start = bound(0);
  const Value delta = bound(2);
  if (op.host().read(equal(delta, 0))[0] != 0) op.reject("its delta is 0, so it would never end");
  if (!is_float(start.type())) {
    const Dim count = max(divide_up(op.dim(1) - op.dim(0), op.dim(2)), 0);
    return start + cast(op.builder().iota(count), start.type()) * delta;
  }
  const auto exact = [](Value x) { return cast(x, DType::Float64); };
  const Value steps = ceil((exact(bound(1)) - exact(start)) / exact(delta));
  const Value index = op.builder().iota(max(op.host().read(cast(steps, DType::Int64))[0], 0));
  return mul_add(cast(index, widen(start).type()), widen(delta), widen(start));
}

Value eye_like(OpContext& op) {
  const Dims& shape = op.input(0, 2).shape();
  const Value diagonal = coordinate(op.builder(), shape, 1) - coordinate(op.builder(), shape, 0);
  return cast(equal(diagonal, op.integer("k")), op.output_type());
}

Value one_hot(OpContext& op) {
  const int axis = op.axis(op.integer("axis", -1), 0, 1);
  const Value given = op.builder().literal(op.input(1).type(), {}, {op.dim(1)});
  const Dim depth = op.host().read(cast(given, DType::Int64))[0];
  if (depth < 1) op.reject("its depth is {}; it must be positive", depth.text());
  const Value values = op.input_shaped(2, {2});
  const Value index = unsqueeze(cast(op.input(0), DType::Int64), {axis});
  const Value position = along_axis(op.builder().iota(depth), axis, index.rank());
  const Value is_hot = equal(where(index < 0, index + depth, index), position);
  return where(is_hot, pick(values, 0, 1), pick(values, 0, 0));
}

}  // namespace

Table generator_operators() {
  return {
      {"Constant",
       1,
       "-> T=#",
       {kAllTypes},
       "value:tensor sparse_value:tensor value_float:float value_floats:floats value_int:int "
       "value_ints:ints",
       constant},
      {"ConstantOfShape",
       9,
       "int64 -> T=#|float32",
       {kAllTypes},
       "value:tensor",
       constant_of_shape},
      {"Range", 11, "T, T, T -> T", {kFloats | kSigned}, "stash_type:int", range},
      {"EyeLike", 9, "T -> U=@dtype|T", {kComputable, kComputable}, "dtype:int k:int", eye_like},
      {"OneHot", 9, "T, U, V -> V", {kNumbers, kNumbers, kComputable}, "axis:int", one_hot},
  };
}

}  // namespace onnxfuse::ops
