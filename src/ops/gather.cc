// Operators that read at positions given by data.

#include "ops/gather.h"

#include "ops/operator.h"

namespace onnxfuse::ops {

Value element_indices(OpContext& op, int axis) {
  const Value data = op.input(0);
  const Value indices = op.input(1, data.rank());
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis && indices.size(other) > data.size(other)) {
      op.reject("{}, is larger on axis {} than {}", op.describe(1), other, op.describe(0));
    }
  }
  return checked_index(indices, data.size(axis));
}

Value true_positions(OpContext& op, Value flags) {
  return find_true(flags, max(op.host().read(count_true(flags))[0], 0));
}

namespace {

Value lower_gather(OpContext& op) {
  const Value data = op.input(0);
  const Value indices = op.input(1);
  const int axis = op.axis(op.integer("axis"));
  const Dim extent = data.size(axis);

  // One index that is known while tracing makes a view.
  const std::optional<Dim> index = uniform_value(indices.node());
  if (!index || !known_equal(indices.size(), 1)) {
    return take(data, checked_index(indices, extent), axis);
  }
  if (*index < -extent || *index >= extent) {
    op.reject("index {} is out of range for axis {} of {}", index->text(), axis, op.describe(0));
  }
  const Value picked = pick(data, axis, *index < 0 ? *index + extent : *index);
  return unsqueeze(picked, integers(axis, axis + indices.rank()));
}

Value gather_elements(OpContext& op) {
  const int axis = op.axis(op.integer("axis"));
  return take_along(op.input(0), element_indices(op, axis), axis);
}

Value non_zero(OpContext& op) {
  const Value x = op.input(0);
  const Value flat = true_positions(op, reshape(cast(x, DType::Bool), {x.size()}));
  if (x.rank() == 0) return full(op.builder(), DType::Int64, {0, flat.size()}, 0);
  const Dims strides = ir::dense_strides(x.shape());
  const auto coordinates = [&](int axis) {
    return axis == 0 ? flat / strides[0] : flat / strides[axis] % x.size(axis);
  };
  return stack(map_to_vector(integers(0, x.rank()), coordinates), 0);
}

Value compress(OpContext& op) {
  const int axis = op.has("axis") ? op.axis(op.integer("axis")) : 0;
  const Value x = op.has("axis") ? op.input(0) : reshape(op.input(0), {op.input(0).size()});
  const Value flags = slice(op.input(1, 1), 0, 0, min(op.input(1).size(), x.size(axis)));
  return take(x, true_positions(op, flags), axis);
}

Value gather_nd(OpContext& op) {
  const Value data = op.input(0);
  const Value indices = op.input_of_rank_at_least(1, 1);
  const int last = indices.rank() - 1;
  const int64_t batch = op.integer("batch_dims");
  const int64_t depth = indices.size(last).concrete();
  if (batch < 0 || batch > last || depth < 1 || batch + depth > data.rank() ||
      !std::equal(data.shape().begin(), data.shape().begin() + batch, indices.shape().begin())) {
    op.reject("{}, cannot index {}, with batch_dims={}", op.describe(1), op.describe(0), batch);
  }
  const auto indexed = static_cast<int>(batch + depth);
  const Dims shape = concatenated(ir::sizes_of(indices.shape(), 0, last),
                                  ir::sizes_of(data.shape(), indexed, data.rank()));
  return gather(data, map_to_vector(integers(0, data.rank()), [&](int axis) {
                  if (axis < batch) return coordinate(op.builder(), shape, axis);
                  if (axis >= indexed)
                    return coordinate(op.builder(), shape, last + axis - indexed);
                  const Value index =
                      checked_index(pick(indices, last, axis - batch), data.size(axis));
                  return unsqueeze(index, integers(last, length(shape)));
                }));
}

Value reverse_sequence(OpContext& op) {
  const Value x = op.input_of_rank_at_least(0, 2);
  const std::vector<int> axes =
      op.distinct_axes({op.integer("time_axis", 0), op.integer("batch_axis", 1)});
  const Value lengths = along_axis(op.input_shaped(1, {x.size(axes[1])}), axes[1], x.rank());
  const Value time = coordinate(op.builder(), x.shape(), axes[0]);
  const Value source = where(time < lengths, lengths - 1 - time, time);
  return take_along(x, checked_index(source, x.size(axes[0])), axes[0]);
}

}  // namespace

Table gather_operators() {
  return {
      {"Gather", 1, "T, index -> T", {kAllTypes}, "axis:int", lower_gather},
      {"GatherElements", 11, "T, index -> T", {kAllTypes}, "axis:int", gather_elements},
      {"GatherND", 11, "T, index -> T", {kAllTypes}, "batch_dims:int", gather_nd},
      {"NonZero", 9, "T -> int64", {kComputable}, "", non_zero},
      {"Compress", 9, "T, bool -> T", {kComputable}, "axis:int", compress},
      {"ReverseSequence",
       10,
       "T, int64 -> T",
       {kComputable},
       "batch_axis:int time_axis:int",
       reverse_sequence},
  };
}

}  // namespace onnxfuse::ops
