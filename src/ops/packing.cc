// Small codes, several to a word.
#include "ops/packing.h"

#include <bit>

#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

// 1, `base`, its square and so on.
Value powers(ir::Builder& builder, int64_t base, int64_t count) {
  Dims values{1};
  while (std::ssize(values) < count) values.push_back(values.back() * base);
  return builder.vector(values);
}

// Each `count` neighbours along the last axis, which is padded with zeros, as one number.
Value from_digits(Value digits, int64_t base, int64_t count) {
  const int last = digits.rank() - 1;
  const Dim numbers = divide_up(digits.size(last), count);
  const Value padded = pad_axis(digits, last, 0, numbers * count - digits.size(last));
  const Value terms =
      split_axis(padded, last, {numbers, count}) * powers(digits.builder(), base, count);
  return squeeze(sum(terms, {last + 1}), {last + 1});
}

// The inverse, of which the first `wanted` are kept.
Value to_digits(Value numbers, int64_t base, int64_t count, Dim wanted) {
  const int last = numbers.rank() - 1;
  const Value each = unsqueeze(numbers, {last + 1});
  const Value digits =
      std::has_single_bit<uint64_t>(base)
          ? (each >> numbers.builder().iota(count) * std::countr_zero<uint64_t>(base)) & (base - 1)
          : each / powers(numbers.builder(), base, count) % base;
  return slice(merge_axes(digits, last, last + 2), last, 0, wanted);
}

/// `digits` codes below `radix` make a group of `bits`.
struct Grouping {
  Grouping(OpContext& op, DType word) : word_bits(bits_of(word)) {
    if (op.has("bits") == op.has("radix") || op.has("radix") != op.has("group_size"))
      op.reject("it needs either bits, or both radix and group_size");
    radix = op.has("bits") ? int64_t{1} << op.integer("bits") : op.integer("radix");
    digits = op.positive("group_size", 1);
    if (radix < 2 || radix > 256) op.reject("its radix is {}; use 2 to 256", radix);
    int64_t states = 1;
    for (int64_t i = 0; i < digits; ++i) {
      if (__builtin_mul_overflow(states, radix, &states))
        op.reject("a group of {} digits in radix {} does not fit in int64", digits, radix);
    }
    bits = std::bit_width<uint64_t>(states - 1);
  }

  /// The most bits that neither a group nor a word splits.
  int64_t piece() const { return std::gcd(bits, word_bits); }

  int64_t word_bits;
  int64_t radix;
  int64_t digits;
  int64_t bits;
};

Value pack(OpContext& op) {
  const Grouping grouping(op, op.output_type());
  const int axis = op.axis(op.integer("axis", -1));
  const int last = op.input(0).rank() - 1;
  const Value groups = from_digits(cast(move_axis(op.input(0), axis, last), DType::Int64),
                                   grouping.radix, grouping.digits);
  const int64_t base = int64_t{1} << grouping.piece();
  const int64_t count = grouping.bits / grouping.piece();
  const Value words = from_digits(to_digits(groups, base, count, groups.size(last) * count), base,
                                  grouping.word_bits / grouping.piece());
  return move_axis(cast(words, op.output_type()), last, axis);
}

Value unpack(OpContext& op) {
  const Grouping grouping(op, op.input(0).type());
  const int axis = op.axis(op.integer("axis", -1));
  const int last = op.input(0).rank() - 1;
  op.scalar(1);
  const Dim codes = op.sizes(1)[0];
  const Dim groups = divide_up(codes, grouping.digits);
  if (const Dim words = divide_up(groups * grouping.bits, grouping.word_bits);
      op.input(0).size(axis) != words)
    op.reject("{} codes take {} words along axis {} of {}", codes.text(), words.text(), axis,
              op.describe(0));
  const int64_t base = int64_t{1} << grouping.piece();
  const int64_t count = grouping.bits / grouping.piece();
  const Value pieces = to_digits(cast(move_axis(op.input(0), axis, last), DType::Int64), base,
                                 grouping.word_bits / grouping.piece(), groups * count);
  const Value digits =
      to_digits(from_digits(pieces, base, count), grouping.radix, grouping.digits, codes);
  return move_axis(cast(digits, DType::UInt8), last, axis);
}

}  // namespace

Value unpack_fields(Value bytes, int axis, int64_t bits) {
  const Value wide = cast(bytes, DType::Int32);
  const Value shifts = cast(bytes.builder().iota(8 / bits) * bits, DType::Int32);
  return (unsqueeze(wide, {axis}) >> along_axis(shifts, axis, bytes.rank() + 1)) &
         ((1 << bits) - 1);
}

Value unpack_last_axis(Value bytes, int64_t bits, Dim count) {
  const int last = bytes.rank() - 1;
  if (bytes.size(last) != divide_up(count * bits, 8))
    fail<InputError>("{} does not hold {} codes of {} bits in each row", bytes.describe(),
                     count.text(), bits);
  return slice(merge_axes(unpack_fields(bytes, last + 1, bits), last, last + 2), last, 0, count);
}

Value pack_last_axis(Value codes, int64_t bits) {
  return cast(from_digits(cast(codes, DType::Int64), int64_t{1} << bits, 8 / bits), DType::UInt8);
}

Value look_up(const std::vector<double>& table, Value indices) {
  const auto entries = map_to_vector(
      table, [](double entry) { return ir::Scalar(ir::scalar_from_real(DType::Float32, entry)); });
  return take(indices.builder().literal(DType::Float32, {table.size()}, entries),
              cast(indices, DType::Int64), 0);
}

Table packing_operators() {
  constexpr TypeSet kWords = DType::UInt8 | DType::UInt32;
  return {
      {"Pack",
       29,
       "uint8 -> T=@output_type|uint8",
       {kWords},
       "axis:int bits:1|2|3|4|5|6|7|8 group_size:int output_type:int radix:int",
       pack},
      {"Unpack",
       29,
       "T, int64 -> uint8",
       {kWords},
       "axis:int bits:1|2|3|4|5|6|7|8 group_size:int radix:int",
       unpack},
  };
}

}  // namespace onnxfuse::ops
