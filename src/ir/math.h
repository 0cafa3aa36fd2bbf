// Arithmetic on values. Operands broadcast, and plain numbers take the type of their partners.
#pragma once

#include "ir/builder.h"

namespace onnxfuse::ir {

/// A value, a size or a number.
class Operand {
 public:
  Operand(Value value) : content_(value) {}
  Operand(Dim size) : content_(size) {}
  Operand(double number) : content_(number) {}
  template <std::integral T>
  Operand(T number) : content_(Dim(number)) {}

  const Value* value() const { return std::get_if<Value>(&content_); }

  /// As a value of the type of `partner`.
  Value like(Value partner) const;

 private:
  std::variant<Value, Dim, double> content_;
};

/// At least one operand is a value, and all values have one type.
Value map(Op op, std::initializer_list<Operand> operands);

/// A function of one operand, with only the accuracy that a result of `type` needs.
Value map_for(DType type, Op op, Value x);

template <typename A, typename B>
concept Operands2 = std::same_as<A, Value> || std::same_as<B, Value>;

#define ONNXFUSE_BINARY(function, op, first, second) \
  template <typename A, typename B>                  \
    requires Operands2<A, B>                         \
  Value function(A a, B b) {                         \
    return map(Op::op, {first, second});             \
  }
ONNXFUSE_BINARY(operator+, Add, a, b)
ONNXFUSE_BINARY(operator-, Sub, a, b)
ONNXFUSE_BINARY(operator*, Mul, a, b)
ONNXFUSE_BINARY(operator/, Div, a, b)
ONNXFUSE_BINARY(operator%, Rem, a, b)
ONNXFUSE_BINARY(operator&, And, a, b)
ONNXFUSE_BINARY(operator|, Or, a, b)
ONNXFUSE_BINARY(operator^, Xor, a, b)
ONNXFUSE_BINARY(operator<<, ShiftLeft, a, b)
ONNXFUSE_BINARY(operator>>, ShiftRight, a, b)
ONNXFUSE_BINARY(operator<, Less, a, b)
ONNXFUSE_BINARY(operator>, Less, b, a)
ONNXFUSE_BINARY(operator<=, LessEqual, a, b)
ONNXFUSE_BINARY(operator>=, LessEqual, b, a)
ONNXFUSE_BINARY(equal, Equal, a, b)
ONNXFUSE_BINARY(max, Max, a, b)
ONNXFUSE_BINARY(min, Min, a, b)
#undef ONNXFUSE_BINARY

inline Value operator-(Value x) { return map(Op::Neg, {x}); }
inline Value operator!(Value x) { return x ^ 1; }
inline Value abs(Value x) { return map(Op::Abs, {x}); }
inline Value floor(Value x) { return map(Op::Floor, {x}); }
inline Value ceil(Value x) { return map(Op::Ceil, {x}); }
inline Value round(Value x) { return map(Op::Round, {x}); }
inline Value sqrt(Value x) { return map(Op::Sqrt, {x}); }
inline Value exp(Value x) { return map(Op::Exp, {x}); }
inline Value expm1(Value x) { return map(Op::Expm1, {x}); }
inline Value log(Value x) { return map(Op::Log, {x}); }
inline Value sin(Value x) { return map(Op::Sin, {x}); }
inline Value cos(Value x) { return map(Op::Cos, {x}); }
inline Value tanh(Value x) { return map(Op::Tanh, {x}); }
inline Value erf(Value x) { return map(Op::Erf, {x}); }
inline Value sigmoid(Value x) { return map(Op::Sigmoid, {x}); }
inline Value softplus(Value x) { return map(Op::Softplus, {x}); }
inline Value is_nan(Value x) { return !equal(x, x); }
inline Value clamp(Value x, Operand low, Operand high) { return min(max(x, low), high); }

/// `a * b + c` for floats, which may be rounded only once.
inline Value mul_add(Operand a, Operand b, Operand c) { return map(Op::MulAdd, {a, b, c}); }

/// For float32 and float64.
Value log1p(Value x);

/// Small whole exponents become products.
Value pow(Value base, Operand exponent);

/// At least one alternative is a value.
Value where(Value condition, Operand if_true, Operand if_false);

/// Between types that kernels compute on.
Value cast(Value x, DType type);

/// Rounds to odd, so that a second rounding, to a narrower type, gives what a single one would.
Value to_float32_keeping_ties(Value x);

/// Between float32 and int32, or float64 and int64.
Value bitcast(Value x, DType type);

/// A half type as float32; any other as it is.
Value widen(Value x);

/// A float as another float type, rounded only where the rules of precision say so.
Value promote(Value x, DType type);

Value full(Builder& builder, DType type, const Dims& shape, double number);
inline Value full_like(Value x, double number) {
  return full(x.builder(), x.type(), x.shape(), number);
}

/// Reduced axes keep a size of 1.
Value reduce(Reducer reducer, Value x, AxisSet axes);
inline Value sum(Value x, AxisSet axes) { return reduce(Reducer::Sum, x, axes); }
Value mean(Value x, AxisSet axes);
Value softmax(Value x, AxisSet axes);

/// The number of elements that a reduction over `axes` takes together.
Dim group_size(Value x, AxisSet axes);

/// NumPy's `matmul`, for operands of rank 2 or more. With uint8 on the left and int8 on the right,
/// the result is int32. For the others, see `MatMul::Accuracy`.
Value matmul(Value a, Value b);
Value exact_matmul(Value a, Value b);
Value rough_matmul(Value a, Value b);

/// See `GroupedMatMul`. The rows may have 1 in place of `s`.
Value grouped_matmul(Value rows, Value weights, Value choices);

}  // namespace onnxfuse::ir
