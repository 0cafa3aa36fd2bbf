// Operators that write at positions given by data.

#include "ops/gather.h"
#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

// The data counts as one of the terms. No sum is formed that could overflow: floats are divided
// first, and integers are summed as quotients and remainders.
Value scatter_mean(Value data, Value rows, Value updates) {
  const auto total = [&](Value own, Value added) { return scatter(own, rows, added, {Op::Add}); };
  const auto ones = [&](Dim count) { return full(data.builder(), DType::Int64, {count, 1}, 1); };
  const DType type = is_float(data.type())          ? DType::Float64
                     : data.type() == DType::UInt64 ? data.type()
                                                    : DType::Int64;
  const Value counts = cast(total(ones(data.size(0)), ones(rows.size())), type);
  const Value own = cast(data, type);
  const Value added = cast(updates, type);
  const Value shares = take(counts, rows, 0);
  if (is_float(data.type()) && data.type() != type)
    return cast(total(own, added) / counts, data.type());
  const Value quotients = total(own / counts, added / shares);
  if (is_float(type)) return quotients;
  const Value rest = total(own % counts, added % shares);
  return cast(quotients + rest / counts - cast(rest % counts < 0, type), data.type());
}

// `rows` number the leading `axes` of the data, as one.
Value scatter_rows(OpContext& op, Value rows, int axes) {
  const std::string reduction = op.text("reduction", "none");
  const bool is_bool = op.input(0).type() == DType::Bool;
  ir::Scatter how;
  if (reduction != "none")
    how.combine = reduction == "min"              ? Op::Min
                  : reduction == "mul"            ? Op::Mul
                  : reduction == "max" || is_bool ? Op::Max
                                                  : Op::Add;
  const Value data = op.input(0);
  const Value matrix = merge_axes(merge_axes(data, axes, data.rank()), 0, axes);
  const Value updates = reshape(op.input(2), {rows.size(), matrix.size(1)});
  rows = reshape(rows, {rows.size()});
  if (reduction == "mean" && is_bool) op.reject("it cannot take the mean of {}", op.describe(0));
  return reshape(reduction == "mean" ? scatter_mean(matrix, rows, updates)
                                     : scatter(matrix, rows, updates, how),
                 data.shape());
}

Value scatter_elements(OpContext& op) {
  const Value data = op.input(0);
  const int axis = op.axis(op.integer("axis"));
  const Value indices = element_indices(op, axis);
  op.input_shaped(2, indices.shape());
  Value flat = op.builder().integer(DType::Int64, 0);
  for (int each = 0; each < data.rank(); ++each) {
    flat = flat * data.size(each) +
           (each == axis ? indices : coordinate(op.builder(), indices.shape(), each));
  }
  return scatter_rows(op, flat, data.rank());
}

Value scatter_nd(OpContext& op) {
  const Value data = op.input(0);
  const Value indices = op.input_of_rank_at_least(1, 1);
  const int last = indices.rank() - 1;
  if (indices.size(last) > data.rank())
    op.reject("{}, cannot index {}", op.describe(1), op.describe(0));
  const auto depth = static_cast<int>(indices.size(last).concrete());
  const Dims leading = ir::sizes_of(indices.shape(), 0, last);
  op.input_shaped(2, concatenated(leading, ir::sizes_of(data.shape(), depth, data.rank())));
  Value flat = full(op.builder(), DType::Int64, leading, 0);
  for (int axis = 0; axis < depth; ++axis) {
    flat = flat * data.size(axis) + checked_index(pick(indices, last, axis), data.size(axis));
  }
  return scatter_rows(op, flat, depth);
}

Value tensor_scatter(OpContext& op) {
  const Value cache = op.input(0);
  const int axis = op.axis(op.integer("axis", -2));
  const Dim size = cache.size(axis);
  Dims shape = cache.shape();
  const Dim count = shape[axis] = op.input(1, cache.rank()).size(axis);
  const Value update = op.input_shaped(1, shape);
  if (axis == 0 || count > size)
    op.reject("{}, does not fit axis {} of {}", op.describe(1), axis, op.describe(0));
  if (count == 0) return cache;
  const Value given = op.has_input(2) ? op.input_shaped(2, {shape[0]})
                                      : full(op.builder(), DType::Int64, {shape[0]}, 0);
  const bool wraps = op.text("mode", "linear") == "circular";
  const Value start =
      along_axis(wraps ? given % size : checked_position(given, size - count + 1), 0, cache.rank());
  if (const std::optional<Value> state = op.host().claim_state(cache, axis, size, false)) {
    const Value positions =
        squeeze(start, integers(axis + 1, cache.rank())) + op.builder().iota(count);
    return slice(overwrite(*state, axis, wraps ? (positions + size) % size : positions, update),
                 axis, 0, size);
  }
  // The result is a copy anyway, so each of its elements just picks its source.
  Value offset = coordinate(op.builder(), cache.shape(), axis) - start;
  if (wraps) offset = (offset + size) % size;
  return where((offset >= 0) & (offset < count),
               take_along(update, clamp(offset, 0, count - 1), axis), cache);
}

}  // namespace

Table scatter_operators() {
  return {
      {"Scatter", 9, "T, index, T -> T", {kComputable}, "axis:int", scatter_elements},
      {"ScatterElements",
       11,
       "T, index, T -> T",
       {kComputable},
       "axis:int reduction:none|add|mul|max|min|mean",
       scatter_elements},
      {"ScatterND",
       11,
       "T, index, T -> T",
       {kComputable},
       "reduction:none|add|mul|max|min|mean",
       scatter_nd},
      {"TensorScatter",
       24,
       "T, T, int64? -> T",
       {kAllTypes},
       "axis:int mode:linear|circular",
       tensor_scatter},
  };
}

}  // namespace onnxfuse::ops
