#include "ir/indexing.h"

#include <cmath>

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

namespace {

// For each whole block. Narrow sums fill a vector with more flags.
Value block_counts(Value flags) {
  const Dim blocks = flags.size() / Find::kBlock;
  const Value whole = reshape(slice(flags, 0, 0, blocks * Find::kBlock), {blocks, Find::kBlock});
  return cast(squeeze(sum(cast(whole, DType::Int32), {1}), {1}), DType::Int64);
}

}  // namespace

Value count_true(Value flags) {
  const Dim rest = flags.size() % Find::kBlock;
  return sum(block_counts(flags), {0}) +
         sum(cast(slice(flags, 0, flags.size() - rest, rest), DType::Int64), {0});
}

Value find_true(Value flags, Dim count) {
  const Value starts = scan(Reducer::Sum, pad_axis(block_counts(flags), 0, 1, 0), 0);
  return flags.builder().add(Find{}, DType::Int64, {count}, {flags, starts});
}

// As in a tree with many branches: the blocks' last elements choose a block, which is read whole.
Value search_sorted(Value sorted, Value values) {
  constexpr int64_t kBranches = 32;
  const auto count_among = [&](Value candidates) {
    return squeeze(sum(cast(candidates <= unsqueeze(values, {2}), DType::Int32), {2}), {2});
  };
  const Dim size = sorted.size(1);
  if (known_equal(values.size(1), 1) || size <= 2 * kBranches)
    return cast(count_among(unsqueeze(sorted, {1})), DType::Int64);
  const Dim whole = size / kBranches;
  const Value block = search_sorted(slice(sorted, 1, kBranches - 1, whole, kBranches), values);
  const Value padded = compact(pad_axis(sorted, 1, 0, (whole + 1) * kBranches - size,
                                        sorted.builder().real(sorted.type(), HUGE_VAL)));
  const Dims shape = concatenated(values.shape(), {kBranches});
  const Value members = gather(split_axis(padded, 1, {whole + 1, kBranches}),
                               {coordinate(sorted.builder(), shape, 0), unsqueeze(block, {2}),
                                coordinate(sorted.builder(), shape, 2)});
  return block * kBranches + cast(count_among(members), DType::Int64);
}

}  // namespace onnxfuse::ir
