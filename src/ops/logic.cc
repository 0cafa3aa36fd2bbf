#include <cmath>

#include "ops/pointwise.h"

namespace onnxfuse::ops {
namespace {

template <Op kOp>
Value swapped(OpContext& op) {
  return ir::map(kOp, {second_operand(op), op.input(0)});
}

Value logical_not(OpContext& op) { return !op.input(0); }
Value bitwise_not(OpContext& op) { return op.input(0) ^ -1; }
Value choose(OpContext& op) { return where(op.input(0), op.input(1), op.input(2)); }

Value bit_shift(OpContext& op) {
  const bool is_left = op.text("direction", "") == "LEFT";
  const Value x = op.input(0);
  Value amount = op.input(1);
  if (kUnsigned.has(x.type())) return is_left ? x << amount : x >> amount;
  amount = where(amount < 0, bits_of(x.type()), amount);
  // The primitive shifts only what is not negative, which a negative number's complement is.
  const Value sign = where(x < 0, full_like(x, -1), 0);
  return is_left ? x * (1 << amount) : ((x ^ sign) >> amount) ^ sign;
}

Value test_nan(OpContext& op) { return is_nan(op.input(0)); }

Value test_infinity(OpContext& op) {
  const Value x = op.input(0);
  const bool above = op.flag("detect_positive", true);
  const bool below = op.flag("detect_negative", true);
  if (above && below) return equal(abs(x), HUGE_VAL);
  return equal(x, above ? HUGE_VAL : below ? -HUGE_VAL : NAN);
}

}  // namespace

Table logic_operators() {
  return {
      {"Equal", 1, "T, T -> bool", {kComputable}, kLegacyBroadcast, binary<Op::Equal>},
      {"Less", 1, "T, T -> bool", {kNumbers}, kLegacyBroadcast, binary<Op::Less>},
      {"Greater", 1, "T, T -> bool", {kNumbers}, kLegacyBroadcast, swapped<Op::Less>},
      {"LessOrEqual", 12, "T, T -> bool", {kNumbers}, "", binary<Op::LessEqual>},
      {"GreaterOrEqual", 12, "T, T -> bool", {kNumbers}, "", swapped<Op::LessEqual>},
      {"IsNaN", 9, "T -> bool", {kFloats}, "", test_nan},
      {"IsInf",
       10,
       "T -> bool",
       {kFloats},
       "detect_negative:int detect_positive:int",
       test_infinity},
      {"Not", 1, "bool -> bool", {}, "", logical_not},
      {"And", 1, "bool, bool -> bool", {}, kLegacyBroadcast, binary<Op::And>},
      {"Or", 1, "bool, bool -> bool", {}, kLegacyBroadcast, binary<Op::Or>},
      {"Xor", 1, "bool, bool -> bool", {}, kLegacyBroadcast, binary<Op::Xor>},
      {"Where", 9, "bool, T, T -> T", {kComputable}, "", choose},
      {"BitwiseNot", 18, "T -> T", {kIntegers}, "", bitwise_not},
      {"BitwiseAnd", 18, "T, T -> T", {kIntegers}, "", binary<Op::And>},
      {"BitwiseOr", 18, "T, T -> T", {kIntegers}, "", binary<Op::Or>},
      {"BitwiseXor", 18, "T, T -> T", {kIntegers}, "", binary<Op::Xor>},
      {"BitShift", 11, "T, T -> T", {kIntegers}, "direction:LEFT|RIGHT!", bit_shift},
  };
}

}  // namespace onnxfuse::ops
