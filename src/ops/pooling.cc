#include "ops/pooling.h"
#include "ir/convolution.h"
#include "ops/operator.h"
#include "ops/window.h"

namespace onnxfuse::ops {
namespace {

// Up to this size, a window is a chain of operations on shifted views rather than a reduction.
constexpr int64_t kShortWindow = 7;

// A window that is this many times as long as the image is nearly all padding.
constexpr int64_t kOversized = 4;

Dims kernel_shape(OpContext& op) {
  if (op.integers("kernel_shape").empty()) op.reject(R"(attribute "kernel_shape" is empty)");
  const std::vector<int64_t> size =
      per_axis(op, "kernel_shape", op.input_of_rank_at_least(0, 3).rank() - 2, 1);
  return {size.begin(), size.end()};
}

Window pool_window(OpContext& op) {
  return Window(op, kernel_shape(op)).place(op, spatial_sizes(op.input(0)));
}

Value identity_for(Reducer reducer, Value x) {
  return x.builder().literal(x.type(), {}, {identity_of(reducer, x.type())});
}

// Where each window along an axis has its first tap, counted from the start of the image.
Value window_starts(ir::Builder& builder, const Window& window, int axis) {
  return builder.iota(window.counts[axis]) * window.conv.strides[axis] - window.conv.before[axis];
}

// How many taps of each window lie short of `position`.
Value taps_before(ir::Builder& builder, const Window& window, int axis, Dim position) {
  const int64_t dilation = window.conv.dilations[axis];
  const Value distance = max(position - window_starts(builder, window, axis), 0);
  return min((distance + (dilation - 1)) / dilation, window.size[axis]);
}

Dim padding_after(Value x, const Window& window, int axis) {
  const Dim end = (window.counts[axis] - 1) * window.conv.strides[axis] + window.reach(axis);
  return max(end - window.conv.before[axis] - x.size(axis + 2), 0);
}

Value windows_along(Value padded, const Window& window, int axis) {
  return windows(padded, axis + 2, window.counts[axis], window.conv.strides[axis],
                 window.size[axis], window.conv.dilations[axis]);
}

/// An image with one spatial axis as two: the windows, and their taps.
struct Unfolded {
  Value taps;
  Value positions;  // Along that axis of the image, as [windows, taps].
};

// Of an oversized window it takes only as many taps as the image could hold, so that the work is
// bounded by the tensors, whatever the attributes say.
Unfolded unfold(Value x, const Window& window, int axis, Value fill) {
  ir::Builder& builder = x.builder();
  const Dim extent = x.size(axis + 2);
  const int64_t dilation = window.conv.dilations[axis];
  const Value starts = unsqueeze(window_starts(builder, window, axis), {1});
  if (window.size[axis] <= kShortWindow || window.size[axis] <= kOversized * extent) {
    const Value padded =
        pad_axis(x, axis + 2, window.conv.before[axis], padding_after(x, window, axis), fill);
    return {windows_along(padded, window, axis),
            starts + builder.iota(window.size[axis]) * dilation};
  }
  const Value numbers = unsqueeze(taps_before(builder, window, axis, 0), {1}) +
                        builder.iota(max(divide_up(extent, dilation), 1));
  const Value positions = starts + numbers * dilation;
  const Value inside = where(numbers < window.size[axis], min(positions, extent), extent);
  return {take(pad_axis(x, axis + 2, 0, 1, fill), inside, axis + 2), positions};
}

// Where several taps reach into padding, storing it once costs less than a condition on each.
bool is_worth_padding(const Window& window) {
  constexpr int64_t kLongestReach = 16;
  const auto is_near = [&](int axis) { return window.reach(axis) <= kLongestReach; };
  return std::ranges::all_of(integers(0, window.rank()), is_near) &&
         std::ranges::all_of(window.conv.strides, [](int64_t stride) { return stride == 1; }) &&
         std::ranges::any_of(window.conv.before, [](Dim before) { return known_less(1, before); });
}

Value with_padding(Value x, const Window& window, Value fill) {
  const Dims after = map_to_vector(integers(0, window.rank()),
                                   [&](int axis) { return padding_after(x, window, axis); });
  return compact(
      pad(x, concatenated(Dims(2), window.conv.before), concatenated(Dims(2), after), fill));
}

// Axis by axis, which takes the sum of the window's sides where all at once takes their product.
Value pool(Reducer reducer, Value x, const Window& window) {
  const Value fill = identity_for(reducer, x);
  const bool is_padded = is_worth_padding(window);
  if (is_padded) x = with_padding(x, window, fill);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Value taps =
        is_padded ? windows_along(x, window, axis) : unfold(x, window, axis, fill).taps;
    if (window.size[axis] > kShortWindow && !is_padded) {
      x = squeeze(reduce(reducer, taps, {axis + 3}), {axis + 3});
      continue;
    }
    x = pick(taps, axis + 3, 0);
    for (int tap = 1; tap < window.size[axis]; ++tap)
      x = ir::map(combiner(reducer), {x, pick(taps, axis + 3, tap)});
  }
  return x;
}

Value positions_of_maxima(OpContext& op, const Window& window) {
  const Value x = op.input(0);
  const int rank = window.rank();
  // Becomes [n, c, windows..., taps...].
  Value covered = x;
  Values positions;
  for (int axis = 0; axis < rank; ++axis) {
    const Unfolded unfolded = unfold(covered, window, axis, identity_for(Reducer::Max, x));
    covered = move_axis(unfolded.taps, axis + 3, covered.rank());
    positions.push_back(unfolded.positions);
  }
  Value tap = squeeze(
      reduce(Reducer::ArgMax, merge_axes(covered, rank + 2, 2 * rank + 2), {rank + 2}), {rank + 2});

  const auto at = [&](int axis) { return coordinate(op.builder(), tap.shape(), axis); };
  const Dims image = spatial_sizes(x);
  Value flat = (at(0) * x.size(1) + at(1)) * product(image);
  for (int axis = rank - 1; axis >= 0; tap = tap / positions[axis--].size(1)) {
    const Value position = gather(positions[axis], {at(axis + 2), tap % positions[axis].size(1)});
    const Dim stride = product(op.flag("storage_order") ? ir::sizes_of(image, 0, axis)
                                                        : ir::sizes_of(image, axis + 1, rank));
    flat = flat + clamp(position, 0, image[axis] - 1) * stride;
  }
  return flat;
}

}  // namespace

Data max_pool(OpContext& op) {
  const Window window = pool_window(op);
  Data results{pool(Reducer::Max, op.input(0), window)};
  if (op.wants(1)) results.emplace_back(positions_of_maxima(op, window));
  return results;
}

Value average_pool(OpContext& op) {
  const Window window = pool_window(op);
  const Value total = pool(Reducer::Sum, op.wide(0), window);
  const bool counts_pads = op.flag("count_include_pad");
  Value count = op.builder().real(total.type(), 1);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim begin = counts_pads ? -window.conv.before[axis] : 0;
    const Dim end = op.input(0).size(axis + 2) + (counts_pads ? window.after[axis] : 0);
    const Value taps = taps_before(op.builder(), window, axis, end) -
                       taps_before(op.builder(), window, axis, begin);
    count = count * along_axis(cast(taps, total.type()), axis + 2, total.rank());
  }
  return total / count;
}

namespace {

template <typename Sum>
Value norm(OpContext& op, Sum sum_of) {
  const int64_t p = op.positive("p", 2);
  const Value total = sum_of(pow(abs(op.wide(0)), p));
  return p == 2 ? sqrt(total) : pow(total, 1 / static_cast<double>(p));
}

AxisSet spatial_axes(OpContext& op) { return integers(2, op.input_of_rank_at_least(0, 2).rank()); }

Value lp_pool(OpContext& op) {
  return norm(op, [&](Value powers) { return pool(Reducer::Sum, powers, pool_window(op)); });
}

Value global_lp_pool(OpContext& op) {
  return norm(op, [&](Value powers) { return sum(powers, spatial_axes(op)); });
}

Value global_average_pool(OpContext& op) { return mean(op.input(0), spatial_axes(op)); }
Value global_max_pool(OpContext& op) { return reduce(Reducer::Max, op.input(0), spatial_axes(op)); }

Dims unpooled_shape(OpContext& op) {
  Dims shape = op.input(0).shape();
  const Window window(op, kernel_shape(op));
  if (op.has_input(2)) {
    op.input_shaped(2, {shape.size()});
    return op.sizes(2);
  }
  for (int axis = 0; axis < window.rank(); ++axis) {
    shape[axis + 2] = max((shape[axis + 2] - 1) * window.conv.strides[axis] + window.size[axis] -
                              window.conv.before[axis] - window.after[axis],
                          0);
  }
  return shape;
}

Value max_unpool(OpContext& op) {
  const Value x = op.input(0);
  const Dims shape = unpooled_shape(op);
  const Value rows =
      checked_position(reshape(op.input_shaped(1, x.shape()), {x.size()}), product(shape));
  return reshape(scatter(full(op.builder(), x.type(), {product(shape), 1}, 0), rows,
                         reshape(x, {x.size(), 1}), {}),
                 shape);
}

}  // namespace

#define POOL                                                                                     \
  "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode:int dilations:ints kernel_shape:ints! " \
  "pads:ints strides:ints"

Table pooling_operators() {
  return {
      {"MaxPool", 1, "T -> T, int64?", {kFloats | kBytes}, POOL " storage_order:int", max_pool},
      {"AveragePool", 1, "T -> T", {kFloats}, POOL " count_include_pad:int", average_pool},
      {"LpPool", 2, "T -> T", {kFloats}, POOL " p:int", lp_pool},
      {"GlobalMaxPool", 1, "T -> T", {kFloats}, "", global_max_pool},
      {"GlobalAveragePool", 1, "T -> T", {kFloats}, "", global_average_pool},
      {"GlobalLpPool", 2, "T -> T", {kFloats}, "p:int", global_lp_pool},
      {"MaxUnpool",
       9,
       "T, int64, int64? -> T",
       {kFloats},
       "kernel_shape:ints! pads:ints strides:ints",
       max_unpool},
  };
}

}  // namespace onnxfuse::ops
