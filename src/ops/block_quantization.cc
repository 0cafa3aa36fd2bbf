#include "ops/block_quantization.h"

#include "ir/encoding.h"
#include "ops/matmul.h"
#include "ops/operator.h"
#include "ops/packing.h"
#include "ops/quantization.h"

namespace onnxfuse::ops {

Value field_major_weights(Value bytes, int64_t bits, Value scales,
                          std::optional<Value> zero_points) {
  const int fields = bytes.rank() - 2;
  const auto spread = [&](Value parameter) {
    return unsqueeze(as_float(parameter), {fields, fields + 2});
  };
  const Value zero =
      zero_points ? spread(*zero_points) : bytes.builder().real(DType::Float32, 1 << (bits - 1));
  return (as_float(unpack_fields(bytes, fields, bits)) - zero) * spread(scales);
}

Value field_major_rows(Value rows, int64_t bits) {
  if (bits == 8) return rows;
  const int last = rows.rank() - 1;
  const Value split = split_axis(rows, last, {rows.size(last) / (8 / bits), 8 / bits});
  return compact(merge_axes(move_axis(split, last + 1, last), last, last + 2));
}

Value spread_blocks(Value parameter, int axis, Dim block, Dim size) {
  if (parameter.size(axis) != divide_up(size, block)) {
    fail<InputError>("{} does not have an entry for each block of {} among {} elements",
                     parameter.describe(), block.text(), size.text());
  }
  return slice(repeat(parameter, axis, block), axis, 0, size);
}

Value float4_values(Value codes) { return decode(cast(codes, DType::Float4E2M1)); }

namespace {

Value rows_of_depth(OpContext& op, Dim depth) {
  if (op.input_of_rank_at_least(0, 1).size(-1) != depth)
    op.reject("the last size of {}, must be {}", op.describe(0), depth.text());
  return op.input(0);
}

// `weights` are [columns, ...] in float32.
Value linear_layer(OpContext& op, Value rows, Value weights, int bias) {
  const Value matrix = merge_axes(promote(weights, rows.type()), 1, weights.rank());
  constexpr int64_t kByteAccuracy = 4;
  const bool is_rough = op.has("accuracy_level") && op.integer("accuracy_level") == kByteAccuracy;
  const Value product = matmul_with_vectors(rows, transpose(matrix, {1, 0}),
                                            is_rough ? ir::rough_matmul : ir::matmul);
  return op.has_input(bias) ? product + op.input_shaped(bias, {matrix.size(0)}) : product;
}

Value matmul_n_bits(OpContext& op) {
  const Dim depth = op.positive("K");
  const Dim columns = op.positive("N");
  const int64_t bits = op.integer("bits", 4);
  const int64_t block = op.positive("block_size");
  if (block % 8 != 0) op.reject("its block_size is {}; use a multiple of 8", block);
  const Dim blocks = divide_up(depth, block);
  std::optional<Value> zero = optional_input(op, 3);
  if (zero) {
    zero = is_float(zero->type())
               ? reshape(*zero, {columns, blocks})
               : unpack_last_axis(reshape(*zero, {columns, divide_up(blocks * bits, 8)}), bits,
                                  blocks);
  }
  const Value weights =
      field_major_weights(reshape(op.input(1), {columns, blocks, block * bits / 8}), bits,
                          reshape(op.input(2), {columns, blocks}), zero);
  const Value rows = rows_of_depth(op, depth);
  return linear_layer(
      op, field_major_rows(pad_axis(rows, rows.rank() - 1, 0, blocks * block - depth), bits),
      weights, 5);
}

// The levels of bitsandbytes: its four-bit float, and the quantiles of a normal distribution.
std::vector<double> bitsandbytes_levels(bool is_normal) {
  if (is_normal) {
    return {-1,
            -0.6961928009986877,
            -0.5250730514526367,
            -0.39491748809814453,
            -0.28444138169288635,
            -0.18477343022823334,
            -0.09105003625154495,
            0,
            0.07958029955625534,
            0.16093020141124725,
            0.24611230194568634,
            0.33791524171829224,
            0.44070982933044434,
            0.5626170039176941,
            0.7229568362236023,
            1};
  }
  std::vector<double> levels;
  for (const double sign : {1, -1}) {
    for (const double twelfths : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0})
      levels.push_back(sign * twelfths / 12);
  }
  return levels;
}

// Blocks run on from one row of the weights into the next, and a byte's high half comes first.
Value matmul_bnb4(OpContext& op) {
  const Dims shape{op.positive("N"), op.positive("K")};
  const Dim size = product(shape);
  const Value bytes = reshape(op.input(1), {divide_up(size, 2)});
  const int64_t block = op.positive("block_size");
  const auto levels_of = [&](Value codes) {
    return look_up(bitsandbytes_levels(op.flag("quant_type")), codes);
  };
  const Value scales = widen(reshape(op.input(2), {op.input(2).size()}));
  const Value spread = spread_blocks(scales, 0, block, size);
  // Rows of whole blocks keep their axes, by which a back end finds the blocks.
  if (op.flag("transB", true) && shape[1] % block == 0 && block % 2 == 0) {
    const Value pairs = reshape(bytes, {shape[0], shape[1] / block, block / 2});
    const Value weights = levels_of(reverse(unpack_fields(pairs, 3, 4), 3)) *
                          reshape(scales, {shape[0], shape[1] / block, 1, 1});
    return linear_layer(op, rows_of_depth(op, shape[1]), weights, op.input_count());
  }
  const Value codes = slice(merge_axes(reverse(unpack_fields(bytes, 1, 4), 1), 0, 2), 0, 0, size);
  Value weights = reshape(levels_of(codes) * spread, shape);
  if (!op.flag("transB", true)) weights = transpose(weights, {1, 0});
  return linear_layer(op, rows_of_depth(op, weights.size(1)), weights, op.input_count());
}

Value matmul_float4_weight(OpContext& op) {
  const Dim depth = 2 * op.input(1, 2).size(1);
  const Value scales = decode(reinterpret(op.input(2, 2), DType::Float8E4M3FN)) * op.scalar(3);
  const Value weights = float4_values(unpack_last_axis(op.input(1), 4, depth));
  return linear_layer(op, rows_of_depth(op, depth),
                      weights * spread_blocks(scales, 1, op.positive("block_size", 16), depth), 5);
}

Value matmul_float8_weight(OpContext& op) {
  const Dim depth = op.input(1, 2).size(1);
  Value rows = rows_of_depth(op, depth);
  if (op.has_input(3))
    rows = promote(decode(encode(widen(rows) / op.scalar(3), DType::Float8E4M3FN)) * op.scalar(3),
                   rows.type());
  return linear_layer(
      op, rows,
      decode(op.input(1)) * spread_blocks(op.input(2, 2), 1, op.positive("block_size", 128), depth),
      4);
}

// Codes and parameters are gathered apart, so that no more of the table is expanded than is read.
Value gather_block_quantized(OpContext& op) {
  const Value data = op.input(0);
  const int last = data.rank() - 1;
  const int axis = op.axis(op.integer("gather_axis"));
  const int blocked = op.axis(op.integer("quantize_axis", 1));
  const bool is_packed = data.type() == DType::UInt8;
  const int64_t bits = op.integer("bits", 4);
  const Value codes = is_packed ? unpack_last_axis(data, bits, data.size(last) * 8 / bits) : data;

  // Unlike in Gather, an index that is out of range gives zeros.
  const Dim extent = codes.size(axis);
  Value indices = cast(op.input(1), DType::Int64);
  const Value is_valid = (indices >= -extent) & (indices < extent);
  indices = checked_index(where(is_valid, indices, 0), extent);
  const Dim block = op.integer("block_size", 128) == 0 ? codes.size(blocked)
                                                       : Dim(op.positive("block_size", 128));
  const auto gathered = [&](Value parameter) {
    return as_float(take(
        broadcast_to(spread_blocks(parameter, blocked, block, codes.size(blocked)), codes.shape()),
        indices, axis));
  };
  const Value scales = op.input(2, data.rank());
  Value x = as_float(take(codes, indices, axis));
  if (op.has_input(3)) {
    const Value zero = op.input(3, data.rank());
    x = x - gathered(is_packed ? unpack_last_axis(zero, bits, scales.size(last)) : zero);
  } else if (is_packed) {
    x = x - (1 << (bits - 1));
  }
  return where(unsqueeze(is_valid, integers(indices.rank(), x.rank() - axis)), x * gathered(scales),
               0);
}

}  // namespace

Table block_quantization_operators() {
  constexpr TypeSet kReals = kHalves | DType::Float32;
  return {
      {"com.microsoft.MatMulNBits",
       1,
       "T, uint8, T, U?, none?, T? -> T",
       {kReals, kReals | DType::UInt8},
       "K:int! N:int! bits:2|4|8 block_size:int! accuracy_level:int weight_prepacked:0",
       matmul_n_bits},
      {"com.microsoft.MatMulBnb4",
       1,
       "T, uint8, T -> T",
       {kReals},
       "K:int! N:int! block_size:int! quant_type:0|1! training_mode:int transB:int",
       matmul_bnb4},
      {"com.microsoft.MatMulBlockQuantizedFp4Weight",
       1,
       "T, uint8, uint8, float32, float32?, T? -> T",
       {kReals},
       "block_size:int",
       matmul_float4_weight},
      {"com.microsoft.MatMulBlockQuantizedFp8Weight",
       1,
       "T, float8_e4m3fn, float32, float32?, T? -> T",
       {kReals},
       "block_size:int",
       matmul_float8_weight},
      {"com.microsoft.GatherBlockQuantized",
       1,
       "T, index, U, T? -> U",
       {kTinyFloats | DType::Int4 | DType::UInt4 | DType::UInt8, kReals},
       "bits:2|4|8 block_size:int gather_axis:int quantize_axis:int",
       gather_block_quantized},
  };
}

}  // namespace onnxfuse::ops
