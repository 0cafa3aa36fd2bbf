#include "compiler/padding/packer.h"

#include "core/util.h"
#include "ir/indexing.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {

using ir::Dim;
using ir::Dims;
using ir::Value;
using ir::Values;

/// A shape whose axes are split, so that the row and the position each have one to themselves.
struct Packer::Exposed {
  Dims shape;
  std::vector<int> sources;  // For each axis, the one that it is part of.
  std::optional<int> row;
  int position = 0;

  Dims with_sizes(Dim rows, Dim length) const {
    Dims sizes = shape;
    if (row) sizes[*row] = rows;
    sizes[position] = length;
    return sizes;
  }
};

Packer::Exposed Packer::expose(const Dims& whole, const TokenAxes& axes) const {
  Exposed exposed;
  for (int axis = 0; axis < length(whole); ++axis) {
    const auto add = [&](Dim size) {
      exposed.shape.push_back(size);
      exposed.sources.push_back(axis);
      return length(exposed.shape) - 1;
    };
    std::vector<const Digit*> digits;
    if (axes.row && axes.row->axis == axis) digits.push_back(&*axes.row);
    if (axes.position.axis == axis) digits.push_back(&axes.position);
    if (digits.size() == 2 &&
        !known_quotient(digits[0]->stride, digits[1]->stride * padding_.length))
      std::swap(digits[0], digits[1]);

    Dim rest = whole[axis];
    for (const Digit* digit : digits) {
      const bool is_position = digit == &axes.position;
      const Dim size = is_position ? padding_.length : padding_.rows;
      const Dim outer = rest / (digit->stride * size);
      if (!known_equal(outer, 1)) add(outer);
      if (is_position) exposed.position = add(size);
      if (!is_position) exposed.row = add(size);
      rest = digit->stride;
    }
    if (digits.empty() || !known_equal(rest, 1)) add(rest);
  }
  return exposed;
}

Value Packer::table(int input, Dims shape) const {
  ir::Input source{input, ir::dense_strides(shape)};
  return builder_.add(std::move(source), DType::Int32, std::move(shape), {});
}

Dims Packer::packed_shape(Dims whole, const TokenAxes& axes) const {
  if (axes.row) whole[axes.row->axis] = whole[axes.row->axis] / padding_.rows;
  whole[axes.position.axis] = whole[axes.position.axis] / padding_.length * padding_.tables.count;
  return whole;
}

// Only what differs is gathered, so a bias stays a view, and positions are gathered for one head.
Value Packer::pack(Value whole, const TokenAxes& axes) const {
  const auto repeats = [&](int axis) { return is_broadcast(whole.node(), axis); };
  Dims core = whole.shape();
  for (int axis = 0; axis < whole.rank(); ++axis) core[axis] = repeats(axis) ? 1 : core[axis];
  const Value distinct = crop(whole, Dims(core.size()), core);
  const Dims packed = packed_shape(whole.shape(), axes);
  if (repeats(axes.position.axis) && (!axes.row || repeats(axes.row->axis)))
    return broadcast_to(distinct, packed);

  const Dim count = padding_.tables.count;
  Exposed exposed = expose(whole.shape(), axes);
  const Dims spread = exposed.with_sizes(1, count);
  for (int axis = 0; axis < length(exposed.shape); ++axis) {
    if (repeats(exposed.sources[axis])) exposed.shape[axis] = 1;
  }
  const Dims gathered = exposed.with_sizes(1, count);
  const Value tokens = cast(table(padding_.tables.tokens, {2, count}), DType::Int64);
  const Values indices = map_to_vector(integers(0, length(gathered)), [&](int axis) {
    if (repeats(exposed.sources[axis])) return full(builder_, DType::Int64, gathered, 0);
    if (axis != exposed.row && axis != exposed.position)
      return coordinate(builder_, gathered, axis);
    return along_axis(pick(tokens, 0, axis == exposed.position ? 1 : 0), exposed.position,
                      length(gathered));
  });
  return reshape(broadcast_to(gather(reshape(distinct, exposed.shape), indices), spread), packed);
}

Value Packer::unpack(Value packed, const Dims& whole, const TokenAxes& axes) const {
  const Exposed exposed = expose(whole, axes);
  Value slots = table(padding_.tables.slots, {padding_.rows, padding_.length});
  if (exposed.row > exposed.position) slots = transpose(slots, {1, 0});
  Dims token_shape(exposed.shape.size(), 1);
  if (exposed.row) token_shape[*exposed.row] = padding_.rows;
  token_shape[exposed.position] = padding_.length;
  slots = reshape(slots, token_shape);

  const Values indices = map_to_vector(integers(0, length(exposed.shape)), [&](int axis) {
    if (axis == exposed.position) return cast(max(slots, 0), DType::Int64);
    return axis == exposed.row ? full(builder_, DType::Int64, exposed.shape, 0)
                               : coordinate(builder_, exposed.shape, axis);
  });
  const Value source = reshape(packed, exposed.with_sizes(1, padding_.tables.count));
  return reshape(where(slots < 0, 0, gather(source, indices)), whole);
}

Value Packer::first_row(Value whole, const Digit& row) const {
  const Dim outer = whole.size(row.axis) / (row.stride * padding_.rows);
  const Value rows = split_axis(whole, row.axis, {outer, padding_.rows, row.stride});
  return merge_axes(slice(rows, row.axis + 1, 0, 1), row.axis, row.axis + 3);
}

// With each row's computed tokens moved to its start, as the call sees them.
Value Packer::at_computed_positions(Value program) {
  return once_for(program, repositioned_, [&] {
    if (program.node().is<ir::Products>()) return program;
    if (variation_.has_products(program)) {
      return program.with_operands(
          map_to_vector(program.operands(), [&](Value x) { return at_computed_positions(x); }));
    }
    const Value positions =
        cast(table(*padding_.tables.positions, {padding_.rows, padding_.length}), DType::Int64);
    return broadcast_to(
        sampled(program, unsqueeze(positions, {1, 3}), unsqueeze(positions, {1, 2}), variation_),
        program.shape());
  });
}

Value Packer::attention(ir::Attention how, const Values& arrays, Programs programs) {
  for (auto& [role, program] : programs) {
    if (padding_.tables.positions) program = at_computed_positions(program);
  }
  programs.emplace(ir::Attention::Role::Lengths,
                   table(padding_.tables.extents, {padding_.rows, 1, 1, 2}));
  how.packed = {padding_.rows, padding_.length};
  return attention_with(std::move(how), arrays, programs);
}

}  // namespace onnxfuse::compiler
