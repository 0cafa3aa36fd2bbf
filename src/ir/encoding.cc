#include "ir/encoding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::ir {
namespace {

constexpr int kFloat32Digits = 23;
constexpr int kFloat32Bias = 127;

/// A sign, an exponent and `digits`. The codes here leave the sign out.
struct FloatFormat {
  DType type;
  int digits;
  int bias;
  int highest;
  int overflow;  // What stands for anything above the highest, unless it saturates.
  int nan;

  int sign() const { return 1 << (bits_of(type) - 1); }
  bool has_infinity() const { return overflow != nan && overflow != highest; }
  bool has_negative_zero() const { return nan != sign() || bits_of(type) < 8; }
  int dropped() const { return kFloat32Digits - digits; }
  int rebias() const { return (kFloat32Bias - bias) << digits; }
  double least() const { return std::ldexp(1, 1 - bias - digits); }
};

const FloatFormat& format_of(DType type) {
  static constexpr auto kFormats = std::to_array<FloatFormat>({
      {DType::Float8E4M3FN, 3, 7, 0x7E, 0x7F, 0x7F},
      {DType::Float8E4M3FNUZ, 3, 8, 0x7F, 0x80, 0x80},
      {DType::Float8E5M2, 2, 15, 0x7B, 0x7C, 0x7E},
      {DType::Float8E5M2FNUZ, 2, 16, 0x7F, 0x80, 0x80},
      {DType::Float6E2M3, 3, 1, 0x1F, 0x1F, 0x20},
      {DType::Float6E3M2, 2, 3, 0x1F, 0x1F, 0x20},
      {DType::Float4E2M1, 1, 1, 0x7, 0x7, 0x8},
      {DType::Float16, 10, 15, 0x7BFF, 0x7C00, 0x7E00},
  });
  return *std::ranges::find(kFormats, type, &FloatFormat::type);
}

Value float_from_code(Value code, const FloatFormat& format) {
  const Value size = code & (format.sign() - 1);
  Value value = where(size < (1 << format.digits), cast(size, DType::Float32) * format.least(),
                      bitcast((size + format.rebias()) << format.dropped(), DType::Float32));
  value = where(size > format.highest, double{NAN}, value);
  if (format.has_infinity()) value = where(equal(size, format.overflow), HUGE_VAL, value);
  value = where(equal(code & format.sign(), 0), value, -value);
  return format.has_negative_zero() ? value : where(equal(code, format.nan), double{NAN}, value);
}

Value code_from_float(Value x, const FloatFormat& format, bool saturates) {
  const Value bits = bitcast(abs(x), DType::Int32);
  const Value ties_to_even = ((bits >> format.dropped()) & 1) + ((1 << (format.dropped() - 1)) - 1);
  Value size = where(abs(x) < std::ldexp(format.least(), format.digits),
                     cast(round(abs(x) / format.least()), DType::Int32),
                     ((bits + ties_to_even) >> format.dropped()) - format.rebias());
  size = where(size > format.highest, saturates ? format.highest : format.overflow, size);
  size = where(is_nan(x), format.nan, size);
  Value is_negative = bitcast(x, DType::Int32) < 0;
  if (!format.has_negative_zero()) is_negative = is_negative & (size > 0);
  return where(is_negative, size | format.sign(), size);
}

// float8_e8m0fnu is float32's exponent alone.
constexpr int kExponentNan = 0xFF;

Value exponent_from_float(Value x, const Rounding& rounding) {
  const int added = rounding.mode == "up"        ? (1 << kFloat32Digits) - 1
                    : rounding.mode == "nearest" ? 1 << (kFloat32Digits - 1)
                                                 : 0;
  const Value size = abs(x);
  const Value code =
      where(size <= 0x1p-127, 0, (bitcast(size, DType::Int32) + added) >> kFloat32Digits);
  const Value bounded =
      rounding.saturates ? min(code, kExponentNan - 1) : where(size < 0x1p-127, kExponentNan, code);
  return where(is_nan(x), kExponentNan, bounded);
}

Value float_from_exponent(Value code) {
  const Value power =
      where(equal(code, 0), 0x1p-127, bitcast(code << kFloat32Digits, DType::Float32));
  return where(equal(code, kExponentNan), double{NAN}, power);
}

Value bits_from(Value x) {
  if (!is_float(x.type())) return cast(x, size_of(x.type()) == 8 ? DType::Int64 : DType::Int32);
  if (x.type() == DType::Float64) return bitcast(x, DType::Int64);
  const Value wide = cast(x, DType::Float32);
  if (x.type() == DType::Float16) return code_from_float(wide, format_of(x.type()), false);
  const Value bits = bitcast(wide, DType::Int32);
  return x.type() == DType::Float32 ? bits : cast(cast(bits, DType::UInt32) >> 16, DType::Int32);
}

}  // namespace

Value decode(Value x) {
  const DType type = x.type();
  if (!kEncoded.has(type)) return x;
  const Value code = cast(x, DType::Int32);
  if (type == DType::Float8E8M0) return float_from_exponent(code);
  if (kTinyFloats.has(type)) return float_from_code(code, format_of(type));
  const int sign = type == DType::Int4 || type == DType::Int2 ? 1 << (bits_of(type) - 1) : 0;
  return ((code & ((1 << bits_of(type)) - 1)) ^ sign) - sign;
}

std::optional<Value> narrow_floats_behind(Value x) {
  Value decoded = x;
  while (decoded.node().is<View, Reshape>()) decoded = decoded.operand(0);
  // The first operands lead from the result of `float_from_code` to its code.
  Value codes = decoded;
  for (; !kTinyFloats.has(codes.type()); codes = codes.operand(0), x = operand_in_view(x, 0)) {
    if (!codes.node().is<Map>()) return std::nullopt;
  }
  return &decode(codes).node() == &decoded.node() ? std::optional(x) : std::nullopt;
}

Value encode(Value x, DType type, const Rounding& rounding) {
  if (!kEncoded.has(type)) return cast(x, type);
  if (kTinyIntegers.has(type))
    return cast(cast(x, DType::Int32) & ((1 << bits_of(type)) - 1), type);
  const Value single = to_float32_keeping_ties(x);
  return cast(type == DType::Float8E8M0
                  ? exponent_from_float(single, rounding)
                  : code_from_float(single, format_of(type), rounding.saturates),
              type);
}

Value reinterpret(Value x, DType type) {
  if (x.type() == type) return x;
  const Value bits = bits_from(x);
  if (!is_float(type)) return cast(bits, type);
  if (type == DType::Float16) return cast(float_from_code(bits, format_of(type)), type);
  return type == DType::BFloat16 ? cast(bitcast(bits << 16, DType::Float32), type)
                                 : bitcast(bits, type);
}

Value join_fields(Value codes, int axis, int bits, int count) {
  const auto field = [&](int index) {
    return slice(codes, axis, index, codes.size(axis) / count, count);
  };
  Value words = field(0);
  for (int index = 1; index < count; ++index) words = words | field(index) << index * bits;
  return words;
}

}  // namespace onnxfuse::ir
