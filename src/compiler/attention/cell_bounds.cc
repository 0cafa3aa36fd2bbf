#include "compiler/attention/cell_bounds.h"

#include <cmath>
#include "compiler/attention/matrices.h"
#include "compiler/plan/regions.h"
#include "core/element.h"
#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;

constexpr int64_t kCell = ir::Attention::kCellSize;

Value lesser(Value a, Value b) { return a.type() == DType::Bool ? a & b : min(a, b); }
Value greater(Value a, Value b) { return a.type() == DType::Bool ? a | b : max(a, b); }
bool is_point(const Interval& x) { return is_same(x.low, x.high); }

Interval hull(const Values& values) {
  Interval result{values[0], values[0]};
  for (const Value value : std::span(values).subspan(1))
    result = {lesser(result.low, value), greater(result.high, value)};
  return result;
}

// The last cell is taken to be whole.
Interval of_positions(Value x) {
  const std::vector<ir::View::Axis> walks = x.node().as<ir::View>()->axes;
  ir::Dim descent = 0;
  ir::Dim ascent = 0;
  for (const int axis : {kQueryAxis, kKeyAxis}) {
    descent += min(walks[axis].step, 0) * (kCell - 1);
    ascent += max(walks[axis].step, 0) * (kCell - 1);
    x = slice(x, axis, 0, count_cells(x.size(axis)), kCell);
  }
  return {x + descent, x + ascent};
}

Interval compared(Op op, const Interval& a, const Interval& b) {
  if (op == Op::Less) return {a.high < b.low, !(b.high <= a.low)};
  if (op == Op::LessEqual) return {a.high <= b.low, !(b.high < a.low)};
  return {equal(a.low, b.high) & equal(a.high, b.low), !((a.high < b.low) | (b.high < a.low))};
}

std::optional<Interval> converted(const Interval& x, DType to) {
  const DType from = x.low.type();
  if (to == DType::Bool) {
    const Value zero = full_like(x.low, 0);
    const Interval is_zero = compared(Op::Equal, x, {zero, zero});
    return Interval{!is_zero.high, !is_zero.low};
  }
  const bool keeps_order = is_float(to) || from == DType::Bool || !is_float(from);
  return keeps_order ? std::optional(Interval{cast(x.low, to), cast(x.high, to)}) : std::nullopt;
}

std::optional<Interval> of_logic(Op op, const Interval& a, const Interval& b) {
  if (op == Op::And || op == Op::Min) return Interval{a.low & b.low, a.high & b.high};
  if (op == Op::Or || op == Op::Max) return Interval{a.low | b.low, a.high | b.high};
  if (op != Op::Xor) return std::nullopt;
  return Interval{(a.low & !b.high) | (b.low & !a.high), (a.high & !b.low) | (b.high & !a.low)};
}

std::optional<Interval> of_arithmetic(Op op, const Interval& a, const Interval& b) {
  const auto both = [&](Value x, Value y) { return map(op, {x, y}); };
  switch (op) {
    case Op::Neg:
      return Interval{-a.high, -a.low};
    case Op::Abs:
      return Interval{max(max(a.low, -a.high), 0), max(-a.low, a.high)};
    case Op::Floor:
    case Op::Ceil:
      return Interval{map(op, {a.low}), map(op, {a.high})};
    case Op::Add:
    case Op::Min:
    case Op::Max:
      return Interval{both(a.low, b.low), both(a.high, b.high)};
    case Op::Sub:
      return Interval{a.low - b.high, a.high - b.low};
    case Op::Mul:
    case Op::Div:
      if (is_point(b)) return hull({both(a.low, b.low), both(a.high, b.low)});
      if (op == Op::Div) return std::nullopt;
      return hull({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<Interval> CellBounds::of(Value x) {
  return once_for(x, known_, [&]() -> std::optional<Interval> {
    if (std::optional<Interval> bounds = derive(x)) return bounds;
    if (x.type() != DType::Bool) return std::nullopt;
    return Interval{x.builder().integer(DType::Bool, 0), x.builder().integer(DType::Bool, 1)};
  });
}

std::optional<Interval> CellBounds::derive(Value x) {
  if (x.node().is<ir::Products>()) return std::nullopt;
  if (!variation_.moves(x) && !variation_.has_products(x))
    return Interval{variation_.distinct(x), variation_.distinct(x)};
  if (is_position(x)) return of_positions(variation_.distinct(x));
  if (base_of(x.node()).is<ir::Map>()) {
    if (std::optional<Interval> bounds = of_map(x)) return bounds;
    if (variation_.spans(x) || variation_.has_products(x)) return std::nullopt;
  }
  // Numbers that differ by head are a bias, and reading them twice would cost more than it saves.
  if (variation_.spans(x) && x.type() != DType::Bool && variation_.of(x).has(kHeadAxis))
    return std::nullopt;
  return Interval{extreme(ir::Reducer::Min, x), extreme(ir::Reducer::Max, x)};
}

std::optional<Interval> CellBounds::of_map(Value x) {
  const Op op = base_of(x.node()).as<ir::Map>()->op;
  // An integer that may wrap keeps no order.
  if (!is_float(x.type()) && x.type() != DType::Bool &&
      magnitude_of(x, 0) > -static_cast<double>(lowest_integer(x.type())) / 2)
    return std::nullopt;
  std::vector<Interval> operands;
  for (int index = 0; index < traits(op).operands; ++index) {
    const std::optional<Interval> bounds = of(operand_in_view(x, index));
    if (!bounds) return std::nullopt;
    operands.push_back(*bounds);
  }
  const Interval& a = operands[0];
  const Interval& b = operands.back();
  if (op == Op::Cast || op == Op::Promote) return converted(a, x.type());
  if (is_comparison(op)) return compared(op, a, b);
  if (op == Op::Select) {
    const Interval& chosen = operands[1];
    return Interval{where(a.low, chosen.low, where(a.high, lesser(chosen.low, b.low), b.low)),
                    where(a.low, chosen.high, where(a.high, greater(chosen.high, b.high), b.high))};
  }
  return x.type() == DType::Bool ? of_logic(op, a, b) : of_arithmetic(op, a, b);
}

// Positions, and integers that are given, are taken to be no larger than a sequence is long.
double CellBounds::magnitude_of(Value x, int depth) {
  constexpr double kLongest = 1 << 24;
  const ir::Node& node = base_of(x.node());
  x = {x.builder(), node};
  if (x.type() == DType::Bool) return 1;
  if (is_float(x.type()) || depth > kMostInlineDepth) return HUGE_VAL;
  return once_for(x, magnitudes_, [&] {
    double largest = 0;
    if (const auto* literal = node.as<ir::Literal>()) {
      for (const ir::Scalar element : literal->elements)
        largest = std::max(largest, element.known() ? std::abs(1.0 * *element.known()) : kLongest);
      return largest;
    }
    if (!node.is<ir::Map, ir::Copy>()) return kLongest;
    const auto operand = [&](int index) { return magnitude_of(x.operand(index), depth + 1); };
    if (node.is(Op::Add) || node.is(Op::Sub)) return operand(0) + operand(1);
    if (node.is(Op::Mul)) return operand(0) * operand(1);
    if (node.is(Op::Pow) || node.is(Op::ShiftLeft)) return HUGE_VAL;
    for (int index = 0; index < length(node.operands); ++index)
      largest = std::max(largest, operand(index));
    return largest;
  });
}

Value CellBounds::extreme(ir::Reducer reducer, Value x) {
  const ir::AxisSet axes = variation_.of(x);
  const Value fill = x.builder().literal(x.type(), {}, {identity_of(reducer, x.type())});
  x = variation_.distinct(x);
  for (const int axis : {kQueryAxis, kKeyAxis}) {
    if (!axes.has(axis)) continue;
    const ir::Dim cells = count_cells(x.size(axis));
    const Value padded = pad_axis(x, axis, 0, cells * kCell - x.size(axis), fill);
    x = squeeze(reduce(reducer, split_axis(padded, axis, {cells, kCell}), {axis + 1}), {axis + 1});
  }
  return x;
}

}  // namespace onnxfuse::compiler
