#include "ir/math.h"

#include "core/fail.h"
#include "core/util.h"
#include "ir/views.h"

#include <cmath>

namespace onnxfuse::ir {
namespace {

Value convert(Op op, Value x, DType type) { return x.builder().add(Map{op}, type, x.shape(), {x}); }

Values resolve(std::initializer_list<Operand> operands) {
  const auto* partner = std::ranges::find_if(operands, &Operand::value);
  if (partner == operands.end()) internal_error("an operation on numbers alone");
  return map_to_vector(operands, [&](const Operand& x) { return x.like(*partner->value()); });
}

}  // namespace

Value Operand::like(Value partner) const {
  Builder& builder = partner.builder();
  return std::visit(Overloaded{[&](Value value) {
                                 if (value.type() != partner.type()) internal_error("mixed types");
                                 return value;
                               },
                               [&](Dim size) { return builder.integer(partner.type(), size); },
                               [&](double number) { return builder.real(partner.type(), number); }},
                    content_);
}

Value map(Op op, std::initializer_list<Operand> operands) {
  const Values values = broadcast_together(resolve(operands));
  const Value first = values[0];
  const DType type = is_comparison(op) ? DType::Bool : first.type();
  return first.builder().add(Map{op}, type, first.shape(), values);
}

// The quotient undoes the error with which 1 + x was rounded.
Value log1p(Value x) {
  const Value rounded = x + 1;
  return where(equal(rounded, 1) | equal(x, HUGE_VAL), x, log(rounded) * (x / (rounded - 1)));
}

Value pow(Value base, Operand exponent) {
  const Values both = broadcast_together({base, exponent.like(base)});
  const Value x = both[0];
  const std::optional<Scalar> uniform = uniform_value(both[1].node());
  const auto is = [&](double number) {
    return uniform && known_equal(*uniform, scalar_from_real(x.type(), number));
  };
  if (is(1)) return x;
  if (is(2)) return x * x;
  if (is(3)) return promote(widen(x) * widen(x) * widen(x), x.type());
  if (is_float(x.type()) && is(-1)) return 1 / x;
  return map(Op::Pow, {x, both[1]});
}

Value where(Value condition, Operand if_true, Operand if_false) {
  const Values values = broadcast_together(concatenated({condition}, resolve({if_true, if_false})));
  return condition.builder().add(Map{Op::Select}, values[1].type(), values[1].shape(), values);
}

Value to_float32_keeping_ties(Value x) {
  if (size_of(x.type()) < 4 || x.type() == DType::Float32)
    return convert(Op::Cast, x, DType::Float32);
  x = convert(Op::Cast, x, DType::Float64);
  const Value nearest = convert(Op::Cast, x, DType::Float32);
  const Value back = convert(Op::Cast, nearest, DType::Float64);
  const Value bits = bitcast(nearest, DType::Int32);
  const Value truncated = where(abs(back) > abs(x), bits - 1, bits);
  return where((back < x) | (back > x), bitcast(truncated | 1, DType::Float32), nearest);
}

Value cast(Value x, DType type) {
  const bool exceeds_float32 = size_of(x.type()) >= 4 && x.type() != DType::Float32;
  // Integers that float32 cannot hold overflow float16 anyway.
  if (exceeds_float32 && (type == DType::BFloat16 || (is_half(type) && is_float(x.type())))) {
    x = to_float32_keeping_ties(x);
  }
  return convert(Op::Cast, x, type);
}

Value map_for(DType type, Op op, Value x) {
  return x.builder().add(Map{op, is_half(type)}, x.type(), x.shape(), {x});
}

Value bitcast(Value x, DType type) { return convert(Op::Bitcast, x, type); }

Value widen(Value x) { return is_half(x.type()) ? promote(x, DType::Float32) : x; }

Value promote(Value x, DType type) {
  const bool is_free = (is_half(x.type()) && type == DType::Float32) ||
                       (is_half(type) && x.type() == DType::Float32);
  return is_free ? convert(Op::Promote, x, type) : cast(x, type);
}

Value full(Builder& builder, DType type, const Dims& shape, double number) {
  return broadcast_to(builder.real(type, number), shape);
}

Value reduce(Reducer reducer, Value x, AxisSet axes) {
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.has(axis)) shape[axis] = 1;
  }
  const DType type = is_arg(reducer) ? DType::Int64 : x.type();
  return x.builder().add(Reduce{reducer, axes}, type, std::move(shape), {x});
}

Dim group_size(Value x, AxisSet axes) {
  Dim size = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.has(axis)) size *= x.size(axis);
  }
  return size;
}

Value mean(Value x, AxisSet axes) { return sum(widen(x), axes) / group_size(x, axes); }

Value softmax(Value x, AxisSet axes) {
  const Value shifted = widen(x) - widen(reduce(Reducer::Max, x, axes));
  const Value raised = map_for(x.type(), Op::Exp, shifted);
  return raised * (1 / sum(raised, axes));
}

namespace {

Value multiply(Value a, Value b, MatMul how) {
  if (a.size(-1) != b.size(-2)) {
    fail<InputError>("cannot multiply matrices {} and {}, for {} and {} differ", text(a.shape()),
                     text(b.shape()), a.size(-1).text(), b.size(-2).text());
  }
  const Dims a_batch = sizes_of(a.shape(), 0, a.rank() - 2);
  const Dims b_batch = sizes_of(b.shape(), 0, b.rank() - 2);
  const Dims batch = broadcast_shapes(a_batch, b_batch);
  const Dims shape = concatenated(batch, {a.size(-2), b.size(-1)});

  // With one matrix on the right, the batch is just more rows.
  if (!batch.empty() && known_equal(product(b_batch), 1)) {
    return reshape(multiply(merge_axes(a, 0, a.rank() - 1), merge_axes(b, 0, b.rank() - 1), how),
                   shape);
  }
  const int rows = length(batch);
  a = broadcast_to(a, concatenated(batch, {a.size(-2), a.size(-1)}));
  b = broadcast_to(b, concatenated(batch, {b.size(-2), b.size(-1)}));
  const bool has_bytes = a.type() == DType::UInt8 && b.type() == DType::Int8;
  const DType type = has_bytes ? DType::Int32 : a.type();
  if ((is_float(type) || has_bytes) && a.size(-1) != 0) {
    return a.builder().add(how, type, shape, {a, b});
  }
  const Value terms = unsqueeze(cast(a, type), {rows + 2}) * unsqueeze(cast(b, type), {rows});
  return squeeze(sum(terms, {rows + 1}), {rows + 1});
}

}  // namespace

Value matmul(Value a, Value b) { return multiply(a, b, {}); }
Value grouped_matmul(Value rows, Value weights, Value choices) {
  if (rows.size(2) != weights.size(2) || rows.size(0) != choices.size(0)) {
    fail<InputError>("rows {} do not suit weights {} and choices {}", text(rows.shape()),
                     text(weights.shape()), text(choices.shape()));
  }
  const Dims shape = concatenated(choices.shape(), {weights.size(1)});
  if (rows.size(2) == 0) return full(rows.builder(), rows.type(), shape, 0);
  rows = broadcast_to(rows, concatenated(choices.shape(), {rows.size(2)}));
  return rows.builder().add(GroupedMatMul{}, rows.type(), shape, {rows, weights, choices});
}

Value exact_matmul(Value a, Value b) {
  return multiply(a, b, {.accuracy = MatMul::Accuracy::Exact});
}
Value rough_matmul(Value a, Value b) {
  return multiply(a, b, {.accuracy = MatMul::Accuracy::Rough});
}

}  // namespace onnxfuse::ir
