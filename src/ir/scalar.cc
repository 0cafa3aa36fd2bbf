#include "ir/scalar.h"

#include <cmath>

#include "core/element.h"
#include "core/fail.h"

namespace onnxfuse::ir {
namespace {

double compute_real(Op op, double a, double b, double c) {
  switch (op) {
    case Op::Neg:
      return -a;
    case Op::Abs:
      return std::abs(a);
    case Op::Add:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
      return a * b;
    case Op::Div:
      return a / b;
    case Op::Rem:
      return std::fmod(a, b);
    case Op::Pow:
      return std::pow(a, b);
    case Op::Max:
      return a > b || std::isnan(a) ? a : b;
    case Op::Min:
      return a < b || std::isnan(a) ? a : b;
    case Op::MulAdd:
      return std::fma(a, b, c);
    case Op::Floor:
      return std::floor(a);
    case Op::Ceil:
      return std::ceil(a);
    case Op::Round:
      return std::nearbyint(a);
    case Op::Sqrt:
      return std::sqrt(a);
    case Op::Exp:
      return std::exp(a);
    case Op::Expm1:
      return std::expm1(a);
    case Op::Log:
      return std::log(a);
    case Op::Sin:
      return std::sin(a);
    case Op::Cos:
      return std::cos(a);
    case Op::Tan:
      return std::tan(a);
    case Op::Asin:
      return std::asin(a);
    case Op::Acos:
      return std::acos(a);
    case Op::Atan:
      return std::atan(a);
    case Op::Sinh:
      return std::sinh(a);
    case Op::Cosh:
      return std::cosh(a);
    case Op::Tanh:
      return std::tanh(a);
    case Op::Asinh:
      return std::asinh(a);
    case Op::Acosh:
      return std::acosh(a);
    case Op::Atanh:
      return std::atanh(a);
    case Op::Erf:
      return std::erf(a);
    case Op::Sigmoid:
      return std::exp(std::fmin(a, 0)) / (1 + std::exp(-std::abs(a)));
    case Op::Softplus:
      return std::fmax(a, 0) + std::log1p(std::exp(-std::abs(a)));
    default:
      internal_error(fmt::format("{} of floats", traits(op).name));
  }
}

template <typename T>
uint64_t compute_integer(Op op, T a, T b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case Op::Neg:
      return -x;
    case Op::Abs:
      return std::cmp_less(a, 0) ? -x : x;
    case Op::Add:
      return x + y;
    case Op::Sub:
      return x - y;
    case Op::Mul:
      return x * y;
    case Op::Div:
      if (std::cmp_equal(b, -1)) return -x;
      return b == 0 ? 0 : a / b;
    case Op::Rem:
      return b == 0 || std::cmp_equal(b, -1) ? 0 : a % b;
    case Op::Pow:
      return integer_power(a, b);
    case Op::Max:
      return std::max(a, b);
    case Op::Min:
      return std::min(a, b);
    case Op::And:
      return x & y;
    case Op::Or:
      return x | y;
    case Op::Xor:
      return x ^ y;
    case Op::ShiftLeft:
      return y < 64 ? x << y : 0;
    case Op::ShiftRight:
      return y < 64 ? x >> y : 0;
    case Op::CheckPosition:
      return x < y ? x : -1;
    case Op::CheckIndex: {
      const uint64_t index = std::cmp_less(a, 0) ? x + y : x;
      return index < y ? index : -1;
    }
    default:
      internal_error(fmt::format("{} of integers", traits(op).name));
  }
}

template <typename T>
int64_t compare(Op op, T a, T b) {
  return (op == Op::Equal ? a == b : op == Op::Less ? a < b : a <= b) ? 1 : 0;
}

int64_t convert(DType from, DType to, int64_t a) {
  if (is_float(from)) return scalar_from_real(to, real_from_bits(a));
  if (!is_float(to)) return wrap_integer(to, a);
  // Straight to float32 where that is the aim, for going through double would round twice.
  const auto real = [&](auto value) {
    return to == DType::Float32 ? double{static_cast<float>(value)} : static_cast<double>(value);
  };
  return scalar_from_real(to, from == DType::UInt64 ? real(static_cast<uint64_t>(a)) : real(a));
}

int64_t compute_packed(int64_t code, int64_t a, int64_t b, int64_t c) {
  const auto op = static_cast<Op>(code & 0xFF);
  const auto from = static_cast<DType>(code >> 8 & 0xFF);
  const auto to = static_cast<DType>(code >> 16);
  if (op == Op::Select) return a != 0 ? b : c;
  if (op == Op::Cast || op == Op::Promote) return convert(from, to, a);
  if (op == Op::Bitcast) {
    int64_t cell = 0;
    store_scalar(from, &cell, a);
    return load_scalar(to, &cell);
  }
  if (is_float(from)) {
    const double x = real_from_bits(a);
    const double y = real_from_bits(b);
    if (is_comparison(op)) return compare(op, x, y);
    return scalar_from_real(to, compute_real(op, x, y, real_from_bits(c)));
  }
  const bool is_unsigned = from == DType::UInt64;
  if (is_comparison(op)) return is_unsigned ? compare<uint64_t>(op, a, b) : compare(op, a, b);
  const uint64_t result =
      is_unsigned ? compute_integer<uint64_t>(op, a, b) : compute_integer(op, a, b);
  return wrap_integer(to, static_cast<int64_t>(result));
}

bool fits(Dim value, DType type) {
  return value.lowest() >= lowest_integer(type) &&
         (type == DType::UInt64 || value.highest() <= highest_integer(type));
}

// Shape arithmetic stays visible to the tape, which can then cancel and bound it.
std::optional<Dim> compute_symbolic(Op op, DType from, DType to, Dim a, Dim b, Dim c) {
  if (op == Op::Select) return select(a, b, c);
  if (!kSigned.has(from) && from != DType::Bool) return std::nullopt;
  if (op == Op::Equal) return is_equal(a, b);
  if (op == Op::Less) return is_less(a, b);
  if (op == Op::LessEqual) return 1 - is_less(b, a);
  if (op == Op::Max) return max(a, b);
  if (op == Op::Min) return min(a, b);
  if (op == Op::Cast && (kSigned.has(to) || to == DType::Bool) && fits(a, to)) return a;
  if (op == Op::Cast && to == DType::Int32 && a >= INT32_MIN && a <= INT32_MAX) return a;
  if (from != DType::Int64 && from != DType::Int32) return std::nullopt;
  if (op == Op::Div && a.lowest() >= 0 && b.lowest() > 0) return a / b;
  if (op == Op::Rem && a.lowest() >= 0 && b.lowest() > 0) return a % b;
  if (op != Op::Add && op != Op::Sub && op != Op::Mul && op != Op::Neg) return std::nullopt;

  // Tensors wrap where the tape refuses, so it takes only operands that are far from doing so.
  const int64_t bound = int64_t{1} << (from == DType::Int64 ? 62 : 30);
  const auto is_modest = [&](Dim x) { return x > -bound && x < bound; };
  if (!is_modest(a) || !is_modest(b)) return std::nullopt;
  if (op == Op::Neg) return -a;
  if (op != Op::Mul) return op == Op::Add ? a + b : a - b;
  try {
    const Dim product = a * b;
    return from == DType::Int64 || is_modest(product) ? std::optional(product) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

int64_t scalar_from_real(DType type, double value) {
  if (is_float(type)) return bits_of_real(round_real(type, value));
  if (type == DType::Bool) return value != 0 ? 1 : 0;
  return real_to_integer(type, value);
}

int64_t load_scalar(DType type, const void* address) {
  return is_float(type) ? bits_of_real(load_real(type, address)) : load_integer(type, address);
}

void store_scalar(DType type, void* address, int64_t scalar) {
  if (is_float(type)) return store_real(type, address, real_from_bits(scalar));
  store_integer(type, address, scalar);
}

Scalar compute(Op op, DType from, DType to, Scalar a, Scalar b, Scalar c) {
  OpaqueFunction function{
      .apply = compute_packed,
      .code = static_cast<int>(op) | static_cast<int>(from) << 8 | static_cast<int>(to) << 16};
  if (a.is_static() && b.is_static() && c.is_static()) return apply(function, a, b, c);
  if (const std::optional<Dim> result = compute_symbolic(op, from, to, a, b, c)) return *result;
  if (!is_float(to) && to != DType::UInt64) {
    function.lowest = lowest_integer(to);
    function.highest = highest_integer(to);
  }
  return apply(function, a, b, c);
}

int64_t identity_of(Reducer reducer, DType type) {
  const Op op = combiner(reducer);
  if (op == Op::Add || op == Op::Mul) return scalar_from_real(type, op == Op::Add ? 0 : 1);
  if (is_float(type)) return bits_of_real(op == Op::Max ? -HUGE_VAL : HUGE_VAL);
  return op == Op::Max ? lowest_integer(type) : highest_integer(type);
}

}  // namespace onnxfuse::ir
