// What ONNX Runtime's quantiser writes. Products multiply the bytes themselves; all else is the
// float operator between a dequantisation and a quantisation, which fuse with it.
#include "ops/matmul.h"
#include "ops/operator.h"
#include "ops/pooling.h"
#include "ops/quantization.h"
#include "ops/window.h"

namespace onnxfuse::ops {
namespace {

// An input that is followed by its scale and its zero point.
Value real_input(OpContext& op, int index) { return dequantized(op, index, index + 1, index + 2); }

template <Op kOp>
Value qlinear_binary(OpContext& op) {
  return quantized(op, ir::map(kOp, {real_input(op, 0), real_input(op, 3)}), 6);
}

Value qlinear_sigmoid(OpContext& op) { return quantized(op, sigmoid(real_input(op, 0)), 3); }

Value qlinear_leaky_relu(OpContext& op) {
  const Value x = real_input(op, 0);
  return quantized(op, where(x < 0, x * op.real("alpha", 0.01F), x), 3);
}

Value qlinear_softmax(OpContext& op) {
  const int axis = op.axis(op.integer("axis", -1));
  const int end = op.integer("opset") >= 13 ? axis + 1 : op.input(0).rank();
  return quantized(op, softmax(real_input(op, 0), integers(axis, end)), 3);
}

Value qlinear_where(OpContext& op) {
  return quantized(op, where(op.input(0), real_input(op, 1), real_input(op, 4)), 7);
}

Value qlinear_concat(OpContext& op) {
  if (op.input_count() % 3 != 2) op.reject("each of its tensors needs a scale and a zero point");
  Values pieces;
  for (int index = 2; index < op.input_count(); index += 3)
    pieces.push_back(quantized(op, real_input(op, index), 0));
  return ir::concat(pieces, op.axis(op.integer("axis"), 2));
}

// Runs a lowering that expects channels first, whichever way attribute `channels_last` has them.
template <typename Lower>
Value in_either_layout(OpContext& op, Value image, Lower lower) {
  op.input_of_rank_at_least(0, 3);
  return op.flag("channels_last") ? channels_last(lower(channels_first(image))) : lower(image);
}

Value qlinear_average_pool(OpContext& op) {
  const auto pool = [&](Value image) {
    OpContext plain = op.with_inputs({image});
    return average_pool(plain);
  };
  return quantized(op, in_either_layout(op, real_input(op, 0), pool), 3);
}

Value qlinear_global_average_pool(OpContext& op) {
  const auto pool = [](Value image) { return mean(image, integers(2, image.rank())); };
  return quantized(op, in_either_layout(op, real_input(op, 0), pool), 3);
}

Value qlinear_conv_in_either_layout(OpContext& op) {
  return in_either_layout(op, op.input(0), [&](Value image) {
    Data inputs{image};
    for (int index = 1; index < op.input_count(); ++index) inputs.push_back(op.datum(index));
    OpContext plain = op.with_inputs(std::move(inputs));
    return qlinear_conv(plain);
  });
}

Value qgemm(OpContext& op) {
  op.input(0, 2);
  Value product = integer_matmul(gemm_operand(op, 0, "transA"), op.scalar(2),
                                 gemm_operand(op, 3, "transB"), op.input(5));
  if (op.has_input(6)) product = product + broadcast_to(op.input(6), product.shape());
  const Value scale = op.scalar(1) * op.input(4) * op.real("alpha", 1);
  if (op.has_input(7) != op.has_input(8))
    op.reject("its result needs both a scale and a zero point, or neither");
  const Value x = cast(product, DType::Float32);
  if (!op.has_input(7)) return x * broadcast_to(scale, x.shape());
  return round_to(x * broadcast_to(scale / op.scalar(7), x.shape()), op.output_type(),
                  op.scalar(8));
}

Value with_column_bias(OpContext& op, int index, Value product) {
  return op.has_input(index) ? product + broadcast_to(op.wide(index), product.shape()) : product;
}

Value dynamic_quantize_matmul(OpContext& op) {
  const auto [codes, scale, zero_point] = quantize_by_range(op.input(0));
  return with_column_bias(
      op, 4,
      scaled_matmul(codes, scale, zero_point, op.input(1), op.input(2), optional_input(op, 3)));
}

Value matmul_integer_to_float(OpContext& op) {
  return with_column_bias(op, 6,
                          scaled_matmul(op.input(0), op.input(2), optional_input(op, 4),
                                        op.input(1), op.input(3), optional_input(op, 5)));
}

}  // namespace

Table qlinear_operators() {
  constexpr std::string_view kBinary = "T, float32, T?, T, float32, T?, float32, T? -> T";
  constexpr std::string_view kUnary = "T, float32, T?, float32, T? -> T";
  return {
      {"com.microsoft.QLinearAdd", 1, kBinary, {kBytes}, "", qlinear_binary<Op::Add>},
      {"com.microsoft.QLinearMul", 1, kBinary, {kBytes}, "", qlinear_binary<Op::Mul>},
      {"com.microsoft.QLinearSigmoid", 1, kUnary, {kBytes}, "", qlinear_sigmoid},
      {"com.microsoft.QLinearLeakyRelu", 1, kUnary, {kBytes}, "alpha:float", qlinear_leaky_relu},
      {"com.microsoft.QLinearSoftmax", 1, kUnary, {kBytes}, "axis:int opset:int!", qlinear_softmax},
      {"com.microsoft.QLinearWhere",
       1,
       "bool, T, float32, T, T, float32, T, float32, T -> T",
       {kBytes},
       "",
       qlinear_where},
      {"com.microsoft.QLinearConcat",
       1,
       "float32, T, any... -> T",
       {kBytes},
       "axis:int!",
       qlinear_concat},
      {"com.microsoft.QLinearAveragePool",
       1,
       kUnary,
       {kBytes},
       "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode:int channels_last:int "
       "count_include_pad:int kernel_shape:ints! pads:ints strides:ints",
       qlinear_average_pool},
      {"com.microsoft.QLinearGlobalAveragePool",
       1,
       kUnary,
       {kBytes},
       "channels_last:int",
       qlinear_global_average_pool},
      {"com.microsoft.QLinearConv",
       1,
       "T, float32, T, U, float32, U, float32, V, int32? -> V",
       {kBytes, kBytes, kBytes},
       "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID channels_last:int dilations:ints group:int "
       "kernel_shape:ints pads:ints strides:ints",
       qlinear_conv_in_either_layout},
      {"com.microsoft.QGemm",
       1,
       "T, float32, T, U, float32, U, int32?, float32?, V? -> W=V|float32",
       {kBytes, kBytes, kBytes, kBytes | DType::Float32},
       "alpha:float transA:int transB:int",
       qgemm},
      {"com.microsoft.DynamicQuantizeMatMul",
       1,
       "float32, T, float32, T?, float32? -> float32",
       {kBytes},
       "",
       dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat",
       1,
       "T, U, V, V, T?, U?, V? -> V",
       {kBytes, kBytes, DType::Float32 | DType::Float16},
       "",
       matmul_integer_to_float},
  };
}

}  // namespace onnxfuse::ops
