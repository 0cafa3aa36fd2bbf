#include "core/element.h"
#include "ir/exact_product.h"
#include "ops/encoding.h"
#include "ops/matmul.h"
#include "ops/operator.h"
#include "ops/window.h"

namespace onnxfuse::ops {
namespace {

constexpr TypeSet kBytes = DType::Int8 | DType::UInt8;
constexpr TypeSet kQuantized = kBytes | DType::Int16 | DType::UInt16 | kEncoded;

Value as_float(Value x) { return cast(decode(x), DType::Float32); }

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

Value round_to(Value x, DType type, std::optional<Value> zero_point) {
  Value whole = widen(round(x));
  if (zero_point) whole = whole + cast(*zero_point, whole.type());
  // A cast saturates, except to the integers of less than a byte.
  if (!kTinyIntegers.has(type)) return cast(whole, type);
  const int64_t count = int64_t{1} << bits_of(type);
  const int64_t lowest = type == DType::Int4 || type == DType::Int2 ? -count / 2 : 0;
  return encode(cast(clamp(whole, lowest, lowest + count - 1), DType::Int32), type);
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
  const Value x = op.input(0);
  const Value flat = reshape(x, {x.size()});
  const Value low = min(squeeze(reduce(Reducer::Min, flat, {0}), {0}), 0);
  const Value span = max(squeeze(reduce(Reducer::Max, flat, {0}), {0}), 0) - low;
  const Value scale = where(equal(span, 0), 1, span / 255);
  const Value zero_point = round_to(-low / scale, DType::UInt8, {});
  return {round_to(x / scale, DType::UInt8, zero_point), scale, zero_point};
}

// A parameter that is a scalar, or runs along `axis` of a tensor of `rank`, or is shaped already.
Value aligned(OpContext& op, int index, int axis, int rank) {
  const Value x = op.input(index);
  if (known_equal(x.size(), 1)) return reshape(x, {});
  return x.rank() == 1 && axis >= 0 ? along_axis(x, axis, rank) : x;
}

Value centred(OpContext& op, int index, int zero_point, int axis, DType type) {
  const Value x = cast(op.input(index), type);
  if (!op.has_input(zero_point)) return x;
  return x - broadcast_to(cast(aligned(op, zero_point, axis, x.rank()), type), x.shape());
}

/// Where an operator has its two factors and their zero points.
struct Factors {
  int left, left_zero, right, right_zero;
};

constexpr Factors kIntegerFactors{0, 2, 1, 3};
constexpr Factors kLinearFactors{0, 2, 3, 5};

struct Bytes {
  Value codes;
  Value zero;  // Int32, and the same all along the depth.

  bool is_centred() const {
    const std::optional<ir::Scalar> value = uniform_value(zero.node());
    return value && known_equal(*value, 0);
  }
};

// The left factor as uint8, or the right as int8. Its zero point moves with its codes.
Bytes as_bytes(OpContext& op, Value matrix, int zero_point, bool is_left) {
  const int rank = matrix.rank();
  Dims shape = matrix.shape();
  shape[is_left ? rank - 1 : rank - 2] = 1;
  const Value given =
      op.has_input(zero_point)
          ? cast(aligned(op, zero_point, is_left ? rank - 2 : -1, rank), DType::Int32)
          : op.builder().real(DType::Int32, 0);
  const Value zero = broadcast_to(given, shape);
  const DType type = is_left ? DType::UInt8 : DType::Int8;
  if (matrix.type() == type) return {matrix, zero};
  const int shift = is_left ? 128 : -128;
  return {cast(cast(matrix, DType::Int32) + shift, type), zero + shift};
}

// (a - p)(b - q) is ab - p(b - q) - aq, so the product itself is one of bytes.
Value multiply_centred(const Bytes& a, const Bytes& b) {
  Value product = matmul(a.codes, b.codes);
  if (!a.is_centred())
    product = product - a.zero * sum(cast(b.codes, DType::Int32) - b.zero, {b.codes.rank() - 2});
  if (!b.is_centred())
    product = product - sum(cast(a.codes, DType::Int32), {a.codes.rank() - 1}) * b.zero;
  return product;
}

Value integer_matmul(OpContext& op, Factors at) {
  return matmul_with_vectors(op.input(at.left), op.input(at.right), [&](Value left, Value right) {
    return multiply_centred(as_bytes(op, left, at.left_zero, true),
                            as_bytes(op, right, at.right_zero, false));
  });
}

Value integer_convolution(OpContext& op, Factors at) {
  const Value filters = op.input(at.right);
  Window window = convolution_window(op, at.right);
  window.conv.is_exact = true;
  return exact_product(
      filters.size(1), product(window.size), [&](DType type, Dim start, Dim count) {
        const Value grouped = split_axis(centred(op, at.left, at.left_zero, 1, type), 1,
                                         {window.conv.groups, filters.size(1)});
        return convolve_channels_first(
            merge_axes(slice(grouped, 2, start, count), 1, 3),
            slice(centred(op, at.right, at.right_zero, 0, type), 1, start, count), window);
      });
}

Value requantize(OpContext& op, Value product, Value left_scale, Value right_scale) {
  const Value scale = widen(left_scale) * widen(right_scale) / widen(op.scalar(6));
  return round_to(cast(product, DType::Float32) * broadcast_to(scale, product.shape()),
                  op.output_type(), op.scalar(7));
}

Value matmul_integer(OpContext& op) { return integer_matmul(op, kIntegerFactors); }
Value conv_integer(OpContext& op) { return integer_convolution(op, kIntegerFactors); }

Value qlinear_matmul(OpContext& op) {
  const Value product = integer_matmul(op, kLinearFactors);
  return requantize(op, product, aligned(op, 1, product.rank() - 2, product.rank()),
                    aligned(op, 4, -1, 0));
}

Value qlinear_conv(OpContext& op) {
  Value product = integer_convolution(op, kLinearFactors);
  if (op.has_input(8))
    product = product + along_axis(op.input_shaped(8, {product.size(1)}), 1, product.rank());
  return requantize(op, product, op.scalar(1), aligned(op, 4, 1, product.rank()));
}

// The fields of each byte along a new axis, lowest first.
Value unpack_fields(Value bytes, int axis, int64_t bits) {
  const Value wide = cast(bytes, DType::Int32);
  const Value shifts = cast(bytes.builder().iota(8 / bits) * bits, DType::Int32);
  return (unsqueeze(wide, {axis}) >> along_axis(shifts, axis, bytes.rank() + 1)) &
         ((1 << bits) - 1);
}

// The weights' depth is ordered [field, block, byte], so that bytes stay side by side, and the
// much smaller left operand is permuted to match.
Value matmul_n_bits(OpContext& op) {
  const Dim depth = op.positive("K");
  const Dim columns = op.positive("N");
  const int64_t bits = op.integer("bits", 4);
  const int64_t block = op.positive("block_size");
  if (block % 8 != 0) op.reject("its block_size is {}; use a multiple of 8", block);
  const Dim blocks = divide_up(depth, block);
  const Dim fields = 8 / bits;
  const Value a = op.input_of_rank_at_least(0, 1);
  if (a.size(-1) != depth)
    op.reject("the last size of {}, must be K, {}", op.describe(0), depth.text());

  Value zero = op.builder().real(DType::Float32, 1 << (bits - 1));
  if (op.has_input(3)) {
    const Value given = op.input(3);
    zero =
        is_float(given.type())
            ? reshape(given, {columns, blocks})
            : slice(merge_axes(unpack_fields(reshape(given, {columns, divide_up(blocks, fields)}),
                                             2, bits),
                               1, 3),
                    1, 0, blocks);
    zero = unsqueeze(as_float(zero), {1, 3});
  }
  const Value codes =
      unpack_fields(reshape(op.input(1), {columns, blocks, block / fields}), 1, bits);
  const Value weights =
      (as_float(codes) - zero) * widen(reshape(op.input(2), {columns, 1, blocks, 1}));

  const int last = a.rank() - 1;
  const Value split = split_axis(pad_axis(a, last, 0, blocks * block - depth), last,
                                 {blocks * block / fields, fields});
  const Value rows = compact(merge_axes(move_axis(split, last + 1, last), last, last + 2));
  const Value product =
      matmul_with_vectors(rows, transpose(merge_axes(promote(weights, a.type()), 1, 4), {1, 0}));
  return op.has_input(5) ? product + op.input_shaped(5, {columns}) : product;
}

}  // namespace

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
      {"com.microsoft.MatMulNBits",
       1,
       "T, uint8, T, U?, none?, T? -> T",
       {kScales, kScales | DType::UInt8},
       "K:int! N:int! bits:2|4|8 block_size:int! accuracy_level:int weight_prepacked:0",
       matmul_n_bits},
  };
}

}  // namespace onnxfuse::ops
