#include "ir/indexing.h"

#include "core/fail.h"
#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::ir {
namespace {

Value to_compute_type(Value x) { return promote(x, compute_type(x.type())); }

}  // namespace

Value coordinate(Builder& builder, const Dims& shape, int axis) {
  return broadcast_to(along_axis(builder.iota(shape[axis]), axis, length(shape)), shape);
}

namespace {

Value checked(Op check, Value indices, Dim extent) {
  // A faulty index reads element 0, which therefore has to exist.
  if (extent == 0 && indices.size() != 0) {
    fail<InputError>("cannot take elements from an axis of size 0");
  }
  return map(check, {cast(indices, DType::Int64), extent});
}

}  // namespace

Value checked_index(Value indices, Dim extent) { return checked(Op::CheckIndex, indices, extent); }

Value checked_position(Value positions, Dim extent) {
  return checked(Op::CheckPosition, positions, extent);
}

Value gather(Value data, const Values& indices) {
  const Values positions = broadcast_together(indices);
  const Dims& shape = positions[0].shape();
  return data.builder().add(Gather{}, data.type(), shape, concatenated({data}, positions));
}

Value take(Value data, Value indices, int axis) {
  const Dims leading = concatenated(sizes_of(data.shape(), 0, axis), indices.shape());
  const Dims shape = concatenated(leading, sizes_of(data.shape(), axis + 1, data.rank()));
  return gather(data, map_to_vector(integers(0, data.rank()), [&](int source) {
                  if (source < axis) return coordinate(data.builder(), shape, source);
                  if (source == axis) {
                    return unsqueeze(indices, integers(indices.rank(), length(shape) - axis));
                  }
                  return coordinate(data.builder(), shape, source + indices.rank() - 1);
                }));
}

Value take_along(Value data, Value indices, int axis) {
  return gather(data, map_to_vector(integers(0, data.rank()), [&](int source) {
                  if (source == axis) return indices;
                  return coordinate(data.builder(), indices.shape(), source);
                }));
}

Value scatter(Value data, Value rows, Value updates, Scatter how) {
  if (known_equal(updates.size(), 0)) return data;
  if (!how.combine)
    return data.builder().add(how, data.type(), data.shape(), {data, rows, updates});
  const Value wide = to_compute_type(data);
  return promote(
      data.builder().add(how, wide.type(), data.shape(), {wide, rows, to_compute_type(updates)}),
      data.type());
}

Value overwrite(Value state, int axis, Value positions, Value entries) {
  const Dims leading = sizes_of(state.shape(), 0, axis);
  const Dim width = product(sizes_of(state.shape(), axis + 1, state.rank()));
  const Value lines = reshape(state.builder().iota(product(leading)), concatenated(leading, {1}));
  const Value rows = where(positions < 0, -1, lines * state.size(axis) + positions);
  return reshape(scatter(reshape(state, {lines.size() * state.size(axis), width}),
                         reshape(rows, {rows.size()}), reshape(entries, {rows.size(), width}),
                         {.rows_are_unique = true, .is_in_place = true}),
                 state.shape());
}

Value scan(Reducer reducer, Value x, int axis) {
  // Keras makes its positions this way.
  if (reducer == Reducer::Sum && !is_float(x.type()) && uniform_value(x.node()))
    return x * cast(coordinate(x.builder(), x.shape(), axis) + 1, x.type());
  const Value rows = merge_axes(merge_axes(to_compute_type(x), axis + 1, x.rank()), 0, axis);
  const Value totals = x.builder().add(Scan{reducer}, rows.type(), rows.shape(), {rows});
  return promote(reshape(totals, x.shape()), x.type());
}

Value argsort(Value x, int axis, Dim count, bool descending) {
  const int last = x.rank() - 1;
  const Value moved = move_axis(cast(x, compute_type(x.type())), axis, last);
  const Value rows = merge_axes(moved, 0, last);
  const Value order =
      x.builder().add(Sort{descending}, DType::Int64, {rows.size(0), count}, {rows});
  return move_axis(split_axis(order, 0, sizes_of(moved.shape(), 0, last)), last, axis);
}

}  // namespace onnxfuse::ir
