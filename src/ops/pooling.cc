#include "ir/convolution.h"
#include "ops/operator.h"
#include "ops/window.h"

namespace onnxfuse::ops {
namespace {

// Up to this size, a window is a chain of operations on shifted views rather than a reduction.
constexpr int64_t kShortWindow = 7;

Dims kernel_shape(Call& op) {
  const std::vector<int64_t> size =
      per_axis(op, "kernel_shape", op.input_of_rank_at_least(0, 3).rank() - 2, 1);
  return {size.begin(), size.end()};
}

Window pool_window(Call& op) {
  return Window(op, kernel_shape(op)).place(op, spatial_sizes(op.input(0)));
}

Value identity_for(Reducer reducer, Value x) {
  return x.builder().literal(x.type(), {}, {identity_of(reducer, x.type())});
}

// Axis by axis, which takes the sum of the window's sides where all at once takes their product.
Value pool(Reducer reducer, Value x, const Window& window) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim stride = window.conv.strides[axis];
    const Dim before = window.conv.before[axis];
    const Dim after =
        max((window.counts[axis] - 1) * stride + window.reach(axis) - before - x.size(axis + 2), 0);
    const Value taps =
        windows(pad_axis(x, axis + 2, before, after, identity_for(reducer, x)), axis + 2,
                window.counts[axis], stride, window.size[axis], window.conv.dilations[axis]);
    if (window.size[axis] > kShortWindow) {
      x = squeeze(reduce(reducer, taps, {axis + 3}), {axis + 3});
      continue;
    }
    x = pick(taps, axis + 3, 0);
    for (int tap = 1; tap < window.size[axis]; ++tap)
      x = ir::map(combiner(reducer), {x, pick(taps, axis + 3, tap)});
  }
  return x;
}

Value positions_of_maxima(Call& op, const Window& window) {
  const Value x = op.input(0);
  const int rank = window.rank();
  const Value covered = patches(channels_last(x), window.conv, window.counts, window.size,
                                identity_for(Reducer::Max, x));
  Value tap = channels_first(
      squeeze(reduce(Reducer::ArgMax, merge_axes(covered, rank + 1, 2 * rank + 1), {rank + 1}),
              {rank + 1}));
  const auto at = [&](int axis) { return coordinate(op.builder(), tap.shape(), axis); };
  const Dims image = spatial_sizes(x);
  Value flat = (at(0) * x.size(1) + at(1)) * product(image);
  for (int axis = rank - 1; axis >= 0; tap = tap / window.size[axis--]) {
    const Value position = at(axis + 2) * window.conv.strides[axis] +
                           tap % window.size[axis] * window.conv.dilations[axis] -
                           window.conv.before[axis];
    const Dim stride = product(op.flag("storage_order") ? ir::sizes_of(image, 0, axis)
                                                        : ir::sizes_of(image, axis + 1, rank));
    flat = flat + clamp(position, 0, image[axis] - 1) * stride;
  }
  return flat;
}

Data max_pool(Call& op) {
  const Window window = pool_window(op);
  Data results{pool(Reducer::Max, op.input(0), window)};
  if (op.wants(1)) results.emplace_back(positions_of_maxima(op, window));
  return results;
}

Value average_pool(Call& op) {
  const Window window = pool_window(op);
  const Value total = pool(Reducer::Sum, op.wide(0), window);
  const bool counts_pads = op.flag("count_include_pad");
  Value count = op.builder().real(total.type(), 1);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dims plane{window.counts[axis], window.size[axis]};
    const Dim before = window.conv.before[axis];
    const Value position = coordinate(op.builder(), plane, 0) * window.conv.strides[axis] +
                           coordinate(op.builder(), plane, 1) * window.conv.dilations[axis];
    const Dim end = before + op.input(0).size(axis + 2) + (counts_pads ? window.after[axis] : 0);
    const Value counts =
        cast((position >= (counts_pads ? 0 : before)) & (position < end), total.type());
    count = count * along_axis(squeeze(sum(counts, {1}), {1}), axis + 2, total.rank());
  }
  return total / count;
}

template <typename Sum>
Value norm(Call& op, Sum sum_of) {
  const int64_t p = op.positive("p", 2);
  const Value total = sum_of(pow(abs(op.wide(0)), p));
  return p == 2 ? sqrt(total) : pow(total, 1 / static_cast<double>(p));
}

AxisSet spatial_axes(Call& op) { return integers(2, op.input_of_rank_at_least(0, 2).rank()); }

Value lp_pool(Call& op) {
  return norm(op, [&](Value powers) { return pool(Reducer::Sum, powers, pool_window(op)); });
}

Value global_lp_pool(Call& op) {
  return norm(op, [&](Value powers) { return sum(powers, spatial_axes(op)); });
}

Value global_average_pool(Call& op) { return mean(op.input(0), spatial_axes(op)); }
Value global_max_pool(Call& op) { return reduce(Reducer::Max, op.input(0), spatial_axes(op)); }

// The indices count in the image that the attributes imply. `output_shape` only pads that.
Value max_unpool(Call& op) {
  const Value x = op.input(0);
  const Window window(op, kernel_shape(op));
  Dims shape = x.shape();
  for (int axis = 0; axis < window.rank(); ++axis) {
    shape[axis + 2] = max((shape[axis + 2] - 1) * window.conv.strides[axis] + window.size[axis] -
                              window.conv.before[axis] - window.after[axis],
                          0);
  }
  const Value rows =
      checked_index(reshape(op.input_shaped(1, x.shape()), {x.size()}), product(shape));
  Value image = reshape(scatter(full(op.builder(), x.type(), {product(shape), 1}, 0), rows,
                                reshape(x, {x.size(), 1}), {}),
                        shape);
  if (!op.has_input(2)) return image;
  op.input_shaped(2, {x.rank()});
  for (int axis = 0; const Dim size : op.sizes(2)) {
    image = pad_axis(image, axis, 0, size - shape[axis]);
    ++axis;
  }
  return image;
}

}  // namespace

#define POOL                                                                                     \
  "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode:int dilations:ints kernel_shape:ints! " \
  "pads:ints strides:ints"

Table pooling_operators() {
  return {
      {"MaxPool",
       1,
       "T -> T, int64?",
       {kFloats | DType::Int8 | DType::UInt8},
       POOL " storage_order:int",
       max_pool},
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
