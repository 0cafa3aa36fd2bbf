// Operators that cut, join and pad.

#include "ops/slicing.h"

#include "core/limits.h"
#include "ops/operator.h"
#include "ops/state.h"

namespace onnxfuse::ops {

Values split_by_sizes(OpContext& op, int axis, const Dims& sizes) {
  const Value x = op.input(0);
  const bool is_negative = std::ranges::any_of(sizes, [](Dim size) { return size < 0; });
  if (is_negative || std::accumulate(sizes.begin(), sizes.end(), Dim()) != x.size(axis)) {
    op.reject("sizes {} do not add up to axis {} of {}", ir::text(sizes), axis, op.describe(0));
  }
  Dim start = 0;
  return map_to_vector(
      sizes, [&](Dim size) { return slice(x, axis, std::exchange(start, start + size), size); });
}

namespace {

// A position of a slice, counted from the end if negative, and clamped to [low, high].
Dim resolve_position(Dim position, Dim extent, Dim low, Dim high) {
  // One that is data, or a sizeable constant, may fall on either side of a bound from run to run.
  const bool is_data = position.lowest() < 0 && position.highest() >= 0;
  const bool is_sizeable = position.is_static() && (position < -1 || position > 1);
  if (is_data || is_sizeable) {
    const Dim near = min(max(position, -extent - 1), extent);
    return min(max(near + is_less(position, 0) * extent, low), high);
  }
  // Others nearly always fall inside. Guarding that keeps the sizes simple, so that they cancel.
  if (position < 0) position += extent;
  return position > high ? high : position < low ? min(low, high) : position;
}

Value slice_axis(Value x, int axis, Dim start, Dim end, Dim step) {
  const Dim n = x.size(axis);
  const auto position = [&](Dim given, Dim low, Dim high) {
    if (known_less(n, given)) return high;
    return known_less(given, -n - 1) ? min(low, high) : resolve_position(given, n, low, high);
  };
  // Any step longer than the axis takes one element, and this one cannot overflow.
  step = min(max(step, -limits::kElements), limits::kElements);
  const bool is_forward = step > 0;
  const Dim first = is_forward ? position(start, 0, n) : position(start, 0, n - 1);
  const Dim span = is_forward ? position(end, 0, n) - first : first - position(end, -1, n - 1);
  const Dim length = start.is_static() && span.highest() > 0 && span >= 0 ? span : max(span, 0);
  return slice(x, axis, first, divide_up(length, is_forward ? step : -step), step);
}

Value lower_slice(OpContext& op) {
  const std::optional<Dims> starts = op.dims(1, "starts");
  const std::optional<Dims> ends = op.dims(2, "ends");
  if (!starts || !ends) op.reject("it needs both starts and ends");
  const std::vector<int> leading = integers(0, length(*starts));
  const std::vector<int> axes = op.distinct_axes(
      op.concrete(3, "axes").value_or(std::vector<int64_t>(leading.begin(), leading.end())));
  const Dims steps = op.has_input(4) ? op.dims(4) : Dims(axes.size(), 1);
  if (starts->size() != axes.size() || ends->size() != axes.size() || steps.size() != axes.size()) {
    op.reject("it has {} starts, {} ends, {} axes and {} steps; give equally many of each",
              starts->size(), ends->size(), axes.size(), steps.size());
  }
  Value x = op.input(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) op.reject("the step on axis {} is 0; use any other", axes[i]);
    x = slice_axis(x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  }
  return x;
}

Value lower_concat(OpContext& op) {
  const int axis = op.axis(op.integer("axis"));
  return op.input_count() == 2 ? appended(op, op.input(0), op.input(1), axis)
                               : concat(op.inputs(), axis);
}

Data split(OpContext& op) {
  const int axis = op.axis(op.integer("axis"));
  const int count = op.output_count();
  Dims sizes = op.dims(1, "split").value_or(Dims{});
  if (sizes.empty()) {
    const Dim extent = op.input(0).size(axis);
    const Dim piece = divide_up(extent, count);
    for (int i = 0; i < count; ++i) sizes.push_back(max(min(piece, extent - piece * i), 0));
  }
  if (length(sizes) != count || op.integer("num_outputs", count) != count) {
    op.reject("it has {} outputs, but is asked for another number of pieces", count);
  }
  const Values pieces = split_by_sizes(op, axis, sizes);
  return {pieces.begin(), pieces.end()};
}

// Where each position of a padded axis finds its element in the original, of `extent`.
Value source_positions(Value position, Dim extent, std::string_view mode) {
  if (mode == "edge") return clamp(position, 0, extent - 1);
  if (mode == "wrap") return (position % extent + extent) % extent;
  const Dim period = 2 * (extent - 1);
  const Value phase = abs(position) % period;
  return min(phase, period - phase);
}

Value lower_pad(OpContext& op) {
  Value x = op.input(0);
  const std::optional<Dims> pads = op.dims(1, "pads");
  const auto axes = op.has_input(3) ? op.distinct_axes(op.concrete(3)) : integers(0, x.rank());
  if (!pads || pads->size() != 2 * axes.size()) {
    op.reject("it needs {} pads for {}", 2 * axes.size(), op.describe(0));
  }
  Dims before(x.rank());
  Dims after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = (*pads)[i];
    after[axes[i]] = (*pads)[i + axes.size()];
  }
  const Value fill = op.has_input(2) && op.input(2).size() != 0
                         ? op.scalar(2)
                         : op.builder().real(x.type(), op.real("value", 0));
  const std::string mode = op.text("mode", "constant");
  if (mode == "constant") return pad(x, before, after, fill);

  // Negative pads crop first, and what is left is repeated.
  const auto cropping = [](Dim amount) { return min(amount, 0); };
  x = pad(x, map_to_vector(before, cropping), map_to_vector(after, cropping), fill);
  for (const int axis : axes) {
    const Dim ahead = max(before[axis], 0);
    const Dim added = ahead + max(after[axis], 0);
    if (known_equal(added, 0)) continue;
    if (x.size(axis) == 0 && added != 0) op.reject("axis {} is empty; use mode constant", axis);
    const Value position = op.builder().iota(x.size(axis) + added) - ahead;
    x = take(x, source_positions(position, x.size(axis), mode), axis);
  }
  return x;
}

Value center_crop_pad(OpContext& op) {
  const Value x = op.input(0);
  const Dims sizes = op.sizes(1);
  const auto axes = op.has("axes") ? op.distinct_axes(op.integers("axes")) : integers(0, x.rank());
  if (sizes.size() != axes.size()) op.reject("{}, must have {} sizes", op.describe(1), axes.size());
  Dims before(x.rank());
  Dims after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.size(axes[i]);
    before[axes[i]] = max(growth, 0) / 2 - max(-growth, 0) / 2;
    after[axes[i]] = growth - before[axes[i]];
  }
  return pad(x, before, after, op.builder().real(x.type(), 0));
}

Value triangle(OpContext& op) {
  const Value x = op.input_of_rank_at_least(0, 2);
  const Value diagonal = coordinate(op.builder(), x.shape(), x.rank() - 1) -
                         coordinate(op.builder(), x.shape(), x.rank() - 2);
  const Value k = op.has_input(1) ? op.scalar(1) : op.builder().integer(DType::Int64, 0);
  return where(op.flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

}  // namespace

Table slicing_operators() {
  return {
      {"Slice",
       1,
       "T, index?, index?, index?, index? -> T",
       {kAllTypes},
       "starts:ints ends:ints axes:ints",
       lower_slice},
      {"Concat", 4, "T... -> T", {kAllTypes}, "axis:int!", lower_concat},
      {"Split", 2, "T, int64? -> T...", {kAllTypes}, "axis:int num_outputs:int split:ints", split},
      {"Pad",
       2,
       "T, int64?, T?, index? -> T",
       {kAllTypes},
       "mode:constant|reflect|edge|wrap pads:ints value:float",
       lower_pad},
      {"CenterCropPad", 18, "T, index -> T", {kComputable}, "axes:ints", center_crop_pad},
      {"Trilu", 14, "T, int64? -> T", {kComputable}, "upper:int", triangle},
  };
}

}  // namespace onnxfuse::ops
