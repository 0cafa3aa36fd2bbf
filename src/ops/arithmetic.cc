#include "ops/normalization.h"
#include "ops/pointwise.h"

namespace onnxfuse::ops {
namespace {

Value reciprocal(OpContext& op) { return 1 / op.input(0); }

Value sign(OpContext& op) {
  const Value x = op.input(0);
  return where(x > 0, 1, where(x < 0, -1, abs(x)));
}

Value error_function(OpContext& op) {
  const Value x = op.input(0);
  return is_float(x.type()) ? erf(x) : cast(erf(cast(x, DType::Float64)), x.type());
}

Value modulo(OpContext& op) {
  const Value divisor = op.input(1);
  const Value remainder = op.input(0) % divisor;
  if (op.flag("fmod")) return remainder;
  const Value has_other_sign = (!equal(remainder, 0)) & ((remainder < 0) ^ (divisor < 0));
  const Value floored = where(has_other_sign, remainder + divisor, remainder);
  if (!is_float(divisor.type())) return floored;
  return where(equal(floored, 0), where(divisor < 0, full_like(floored, -0.0), 0), floored);
}

Value logarithm(OpContext& op) { return careful_log(op.input(0)); }
Value log_one_plus(OpContext& op) { return log1p(op.wide(0)); }

Value power(OpContext& op) {
  const Value base = op.input(0);
  const Value exponent = second_operand(op);
  const DType type = base.type();
  if (exponent.type() == type) return pow(base, exponent);

  // The common type holds both exactly, unless the exponent is a constant that fits the base's.
  const Value narrowed = cast(exponent, type);
  const auto survives = uniform_value(equal(cast(narrowed, exponent.type()), exponent).node());
  if (survives && known_equal(*survives, 1)) return pow(base, narrowed);
  const auto fits_float32 = [](DType t) { return size_of(t) <= 2 || t == DType::Float32; };
  DType common = is_float(type) || is_float(exponent.type()) ? DType::Float64 : DType::Int64;
  if (is_float(type) && fits_float32(type) && fits_float32(exponent.type()))
    common = DType::Float32;
  return promote(pow(promote(base, common), promote(exponent, common)), type);
}

template <Op kOp>
Value fold(OpContext& op) {
  // Sums of halves accumulate in float32.
  const auto operand = [&](int index) { return kOp == Op::Add ? op.wide(index) : op.input(index); };
  Value result = operand(0);
  for (int i = 1; i < op.input_count(); ++i) result = ir::map(kOp, {result, operand(i)});
  return result;
}

Value average(OpContext& op) { return fold<Op::Add>(op) / op.input_count(); }

Value clip(OpContext& op) {
  Value x = op.input(0);
  if (op.has_input(1)) x = max(x, op.scalar(1));
  if (op.has_input(2)) x = min(x, op.scalar(2));
  return x;
}

Value clip_by_attributes(OpContext& op) {
  Value x = op.input(0);
  if (op.has("min")) x = max(x, op.real("min", 0));
  if (op.has("max")) x = min(x, op.real("max", 0));
  return x;
}

}  // namespace

Table arithmetic_operators() {
  return {
      {"Abs", 6, "T -> T", {kNumbers}, "", unary<Op::Abs>},
      {"Neg", 6, "T -> T", {kFloats | kSigned}, "", unary<Op::Neg>},
      {"Sign", 9, "T -> T", {kNumbers}, "", sign},
      {"Reciprocal", 6, "T -> T", {kFloats}, "", reciprocal},
      {"Floor", 6, "T -> T", {kFloats}, "", unary<Op::Floor>},
      {"Ceil", 6, "T -> T", {kFloats}, "", unary<Op::Ceil>},
      {"Round", 11, "T -> T", {kFloats}, "", unary<Op::Round>},
      {"Sqrt", 6, "T -> T", {kFloats}, "", unary<Op::Sqrt>},
      {"Exp", 6, "T -> T", {kFloats}, "", unary<Op::Exp>},
      {"Log", 6, "T -> T", {kFloats}, "", logarithm},
      {"Expm1", 29, "T -> T", {kFloats}, "", unary<Op::Expm1>},
      {"Log1p", 29, "T -> T", {kFloats}, "", log_one_plus},
      {"Erf", 9, "T -> T", {kNumbers}, "", error_function},
      {"Sin", 7, "T -> T", {kFloats}, "", unary<Op::Sin>},
      {"Cos", 7, "T -> T", {kFloats}, "", unary<Op::Cos>},
      {"Tan", 7, "T -> T", {kFloats}, "", unary<Op::Tan>},
      {"Asin", 7, "T -> T", {kFloats}, "", unary<Op::Asin>},
      {"Acos", 7, "T -> T", {kFloats}, "", unary<Op::Acos>},
      {"Atan", 7, "T -> T", {kFloats}, "", unary<Op::Atan>},
      {"Sinh", 9, "T -> T", {kFloats}, "", unary<Op::Sinh>},
      {"Cosh", 9, "T -> T", {kFloats}, "", unary<Op::Cosh>},
      {"Tanh", 6, "T -> T", {kFloats}, "", unary<Op::Tanh>},
      {"Asinh", 9, "T -> T", {kFloats}, "", unary<Op::Asinh>},
      {"Acosh", 9, "T -> T", {kFloats}, "", unary<Op::Acosh>},
      {"Atanh", 9, "T -> T", {kFloats}, "", unary<Op::Atanh>},
      {"Add", 6, "T, T -> T", {kNumbers}, kLegacyBroadcast, binary<Op::Add>},
      {"Sub", 6, "T, T -> T", {kNumbers}, kLegacyBroadcast, binary<Op::Sub>},
      {"Mul", 6, "T, T -> T", {kNumbers}, kLegacyBroadcast, binary<Op::Mul>},
      {"Div", 6, "T, T -> T", {kNumbers}, kLegacyBroadcast, binary<Op::Div>},
      {"Mod", 10, "T, T -> T", {kNumbers}, "fmod:int", modulo},
      {"Pow", 1, "T, U -> T", {kNumbers, kNumbers}, kLegacyBroadcast, power},
      {"Sum", 6, "T... -> T", {kNumbers}, "", fold<Op::Add>},
      {"Mean", 6, "T... -> T", {kFloats}, "", average},
      {"Max", 6, "T... -> T", {kNumbers}, "", fold<Op::Max>},
      {"Min", 6, "T... -> T", {kNumbers}, "", fold<Op::Min>},
      {"Clip", 6, "T -> T", {kFloats}, "min:float max:float", clip_by_attributes},
      {"Clip", 11, "T, T?, T? -> T", {kNumbers}, "", clip},
  };
}

}  // namespace onnxfuse::ops
