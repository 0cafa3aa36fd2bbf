#include "ops/quantization.h"

#include "core/element.h"
#include "ir/byte_products.h"
#include "ir/convolution.h"
#include "ir/encoding.h"
#include "ops/matmul.h"
#include "ops/operator.h"
#include "ops/window.h"

namespace onnxfuse::ops {
namespace {

constexpr TypeSet kQuantized = kBytes | DType::Int16 | DType::UInt16 | kEncoded;

// A scale or a zero point: one for the tensor, for each position of an axis, or for each block.
Value spread_parameter(OpContext& op, int index) {
  const Value x = op.input(0);
  const Value parameter = decode(op.input(index));
  if (known_equal(parameter.size(), 1)) return reshape(parameter, {});
  const int axis = op.axis(op.integer("axis", 1));
  if (op.integer("block_size") == 0) {
    if (parameter.rank() != 1) op.reject("{}, must be a scalar or a vector", op.describe(index));
    return broadcast_to(along_axis(parameter, axis, x.rank()), x.shape());
  }
  const int64_t block = op.positive("block_size");
  Dims blocks = x.shape();
  blocks[axis] = divide_up(x.size(axis), block);
  op.input_shaped(index, blocks);
  return slice(repeat(parameter, axis, block), axis, 0, x.size(axis));
}

Value quantize(OpContext& op) {
  const Value scale = spread_parameter(op, 1);
  const DType own = is_float(scale.type()) ? scale.type() : DType::Float32;
  const DType precision = op.flag("precision") ? static_cast<DType>(op.integer("precision")) : own;
  const Value x = cast(op.input(0), precision) / cast(scale, precision);
  const auto zero_point = op.has_input(2) ? std::optional(spread_parameter(op, 2)) : std::nullopt;
  if (!kTinyFloats.has(op.output_type())) return round_to(x, op.output_type(), zero_point);
  return encode(zero_point ? x + cast(*zero_point, precision) : x, op.output_type(),
                {op.flag("saturate", true)});
}

Value dequantize(OpContext& op) {
  Value x = as_float(op.input(0));
  if (op.has_input(2)) x = x - as_float(spread_parameter(op, 2));
  return x * as_float(spread_parameter(op, 1));
}

Data quantize_dynamically(OpContext& op) {
  const auto [codes, scale, zero_point] = quantize_by_range(op.input(0));
  return {codes, scale, zero_point};
}

// A parameter that is a scalar, or runs along `axis` of a tensor of `rank`, or is shaped already.
Value aligned(Value x, int axis, int rank) {
  if (known_equal(x.size(), 1)) return reshape(x, {});
  return x.rank() == 1 && axis >= 0 ? along_axis(x, axis, rank) : x;
}

Value zero_point_of(Value codes, std::optional<Value> given, int axis) {
  return given ? cast(aligned(*given, axis, codes.rank()), DType::Int32)
               : codes.builder().real(DType::Int32, 0);
}

/// Where an operator has its two factors and their zero points.
struct Factors {
  int left, left_zero, right, right_zero;
};

constexpr Factors kIntegerFactors{0, 2, 1, 3};
constexpr Factors kLinearFactors{0, 2, 3, 5};

ir::Bytes as_factor(Value matrix, std::optional<Value> zero_point, bool is_left) {
  const int rank = matrix.rank();
  Dims shape = matrix.shape();
  shape[is_left ? rank - 1 : rank - 2] = 1;
  return {matrix, broadcast_to(zero_point_of(matrix, zero_point, is_left ? rank - 2 : -1), shape)};
}

Value multiply_factors(OpContext& op, Factors at) {
  return integer_matmul(op.input(at.left), optional_input(op, at.left_zero), op.input(at.right),
                        optional_input(op, at.right_zero));
}

Value integer_convolution(OpContext& op, Factors at) {
  const Window window = convolution_window(op, at.right);
  const auto factor = [&](int index, int zero_point, int axis) {
    const Value codes = op.input(index);
    const Value zero = zero_point_of(codes, optional_input(op, zero_point), axis);
    if (zero.rank() == 0) return ir::Bytes{channels_last(codes), zero};
    Dims shape(codes.rank(), 1);
    shape[axis] = codes.size(axis);
    return ir::Bytes{channels_last(codes), channels_last(broadcast_to(zero, shape))};
  };
  const ir::Bytes image = factor(at.left, at.left_zero, 1);
  const ir::Bytes filters = factor(at.right, at.right_zero, 0);
  if (image.zero.rank() == 0 && image.codes.size() * filters.codes.size() != 0)
    return channels_first(centred_convolution(image, filters, window.conv, window.counts));
  const auto centred = [](const ir::Bytes& x) { return cast(x.codes, DType::Int32) - x.zero; };
  return channels_first(convolve(centred(image), centred(filters), window.conv, window.counts));
}

Value requantize(OpContext& op, Value product, Value left_scale, Value right_scale) {
  const Value scale = widen(left_scale) * widen(right_scale) / widen(op.scalar(6));
  return round_to(cast(product, DType::Float32) * broadcast_to(scale, product.shape()),
                  op.output_type(), op.scalar(7));
}

Value matmul_integer(OpContext& op) { return multiply_factors(op, kIntegerFactors); }
Value conv_integer(OpContext& op) { return integer_convolution(op, kIntegerFactors); }

Value qlinear_matmul(OpContext& op) {
  const Value product = multiply_factors(op, kLinearFactors);
  return requantize(op, product, aligned(op.input(1), product.rank() - 2, product.rank()),
                    aligned(op.input(4), -1, 0));
}

}  // namespace

Value as_float(Value x) { return cast(decode(x), DType::Float32); }

Value round_to(Value x, DType type, std::optional<Value> zero_point) {
  Value whole = widen(round(x));
  if (zero_point) whole = whole + cast(*zero_point, whole.type());
  // A cast saturates, except to the integers of less than a byte.
  if (!kTinyIntegers.has(type)) return cast(whole, type);
  const int64_t count = int64_t{1} << bits_of(type);
  const int64_t lowest = type == DType::Int4 || type == DType::Int2 ? -count / 2 : 0;
  return encode(cast(clamp(whole, lowest, lowest + count - 1), DType::Int32), type);
}

std::optional<Value> optional_input(const OpContext& op, int index) {
  return op.has_input(index) ? std::optional(op.input(index)) : std::nullopt;
}

Value dequantized(const OpContext& op, int codes, int scale, int zero_point) {
  const Value x = as_float(op.input(codes));
  return (op.has_input(zero_point) ? x - as_float(op.scalar(zero_point)) : x) *
         as_float(op.scalar(scale));
}

Value quantized(const OpContext& op, Value x, int scale) {
  return round_to(x / op.scalar(scale), op.output_type(),
                  op.has_input(scale + 1) ? std::optional(op.scalar(scale + 1)) : std::nullopt);
}

DynamicBytes quantize_by_range(Value x) {
  const Value flat = reshape(x, {x.size()});
  const Value low = min(squeeze(reduce(Reducer::Min, flat, {0}), {0}), 0);
  const Value span = max(squeeze(reduce(Reducer::Max, flat, {0}), {0}), 0) - low;
  const Value scale = where(equal(span, 0), 1, span / 255);
  const Value zero_point = round_to(-low / scale, DType::UInt8, {});
  return {round_to(x / scale, DType::UInt8, zero_point), scale, zero_point};
}

Value integer_matmul(Value left, std::optional<Value> left_zero, Value right,
                     std::optional<Value> right_zero) {
  return matmul_with_vectors(left, right, [&](Value a, Value b) {
    return centred_matmul(as_factor(a, left_zero, true), as_factor(b, right_zero, false));
  });
}

Value scaled_matmul(Value left, Value left_scale, std::optional<Value> left_zero, Value right,
                    Value right_scale, std::optional<Value> right_zero) {
  const Value product = cast(integer_matmul(left, left_zero, right, right_zero), DType::Float32);
  const Value scale = widen(aligned(left_scale, -1, 0)) * widen(aligned(right_scale, -1, 0));
  return product * broadcast_to(scale, product.shape());
}

Value qlinear_conv(OpContext& op) {
  Value product = integer_convolution(op, kLinearFactors);
  if (op.has_input(8))
    product = product + along_axis(op.input_shaped(8, {product.size(1)}), 1, product.rank());
  return requantize(op, product, op.scalar(1), aligned(op.input(4), 1, product.rank()));
}

Table quantization_operators() {
  constexpr TypeSet kScales = kHalves | DType::Float32;
  return {
      {"QuantizeLinear",
       10,
       "T, U, V? -> V=V|@output_dtype|uint8",
       {kScales | DType::Int32, kScales | DType::Int32 | DType::Float8E8M0, kQuantized},
       "axis:int block_size:int output_dtype:int precision:0|1|10|11|16 saturate:int",
       quantize},
      {"DequantizeLinear",
       10,
       "T, U, T? -> V=@output_dtype|U",
       {kQuantized | DType::Int32, kScales | DType::Float8E8M0, kScales},
       "axis:int block_size:int output_dtype:int",
       dequantize},
      {"com.microsoft.QuantizeLinear",
       1,
       "T, T, V? -> V=V|uint8",
       {kScales, {}, kQuantized},
       "axis:int",
       quantize},
      {"com.microsoft.DequantizeLinear",
       1,
       "T, U, T? -> U",
       {kQuantized | DType::Int32, kScales},
       "axis:int",
       dequantize},
      {"DynamicQuantizeLinear",
       11,
       "float32 -> uint8, float32, uint8",
       {},
       "",
       quantize_dynamically},
      {"MatMulInteger", 10, "T, U, T?, U? -> int32", {kBytes, kBytes}, "", matmul_integer},
      {"ConvInteger",
       10,
       "T, U, T?, U? -> int32",
       {kBytes, kBytes},
       kConvolutionAttributes,
       conv_integer},
      {"QLinearMatMul",
       10,
       "T, W, T, U, W, U, W, V -> V",
       {kBytes, kBytes, kBytes, kScales},
       "",
       qlinear_matmul},
      {"QLinearConv",
       10,
       "T, float32, T, U, float32, U, float32, V, int32? -> V",
       {kBytes, kBytes, kBytes},
       kConvolutionAttributes,
       qlinear_conv},
  };
}

}  // namespace onnxfuse::ops
