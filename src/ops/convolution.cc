#include "ir/convolution.h"

#include <numeric>

#include "ops/operator.h"
#include "ops/sampling.h"
#include "ops/window.h"

namespace onnxfuse::ops {
namespace {

Value with_channel_bias(OpContext& op, int index, Value image) {
  return op.has_input(index)
             ? image + along_axis(op.input_shaped(index, {image.size(1)}), 1, image.rank())
             : image;
}

}  // namespace

Value convolution(OpContext& op) {
  return with_channel_bias(
      op, 2, convolve_channels_first(op.input(0), op.input(1), convolution_window(op, 1)));
}

namespace {

// Taps that are this many apart fall on the same pixels, modulo the stride.
int64_t count_phases(const ir::Conv& conv, int axis) {
  return conv.strides[axis] / std::gcd(conv.strides[axis], conv.dilations[axis]);
}

// The first of `taps` that falls on each position, modulo the stride, if any does.
Value first_taps(Value positions, Dim taps, int64_t stride, int64_t dilation) {
  if (dilation == 1) return positions % stride;
  const Value misses =
      (unsqueeze(positions, {1}) - positions.builder().iota(taps) * dilation) % stride;
  return squeeze(reduce(Reducer::ArgMin, abs(misses), {1}), {1});
}

/// Where the windows along one spatial axis lie.
struct Cover {
  int taps_axis;
  int windows_axis;
  int64_t stride;
  int64_t dilation;
  int64_t phases;
};

// Each of `positions` sums what the windows hold for it, and looks only at the taps of its phase.
// They take the place of the windows' axis, and that of the taps is dropped.
Value overlap_add(Value x, const Cover& cover, Value positions) {
  const auto [taps_axis, windows_axis, stride, dilation, phases] = cover;
  const Dim taps = x.size(taps_axis);
  Dims shape = x.shape();
  shape[taps_axis] = divide_up(taps, phases);
  shape[windows_axis] = positions.size();
  if (x.size(windows_axis) == 0) return pick(full(x.builder(), x.type(), shape, 0), taps_axis, 0);
  const auto spread = [&](Value vector, int axis) { return along_axis(vector, axis, x.rank()); };
  const Value tap =
      spread(first_taps(positions, min(taps, phases), stride, dilation), windows_axis) +
      spread(x.builder().iota(shape[taps_axis]) * phases, taps_axis);
  const Value start = spread(positions, windows_axis) - tap * dilation;
  const Value covers = (tap < taps) & (start >= 0) & equal(start % stride, 0) &
                       (start / stride < x.size(windows_axis));
  Values indices = map_to_vector(integers(0, x.rank()),
                                 [&](int axis) { return coordinate(x.builder(), shape, axis); });
  indices[taps_axis] = compact(where(covers, tap, 0));
  indices[windows_axis] = compact(where(covers, start / stride, 0));
  return squeeze(sum(where(compact(covers), gather(x, indices), 0), {taps_axis}), {taps_axis});
}

// Each phase of the result, modulo the strides, is a plain convolution with a share of the taps.
// One convolution computes them all as channels, which are then interleaved.
Value spread_image(Value image, Value filters, const Window& window) {
  const int rank = window.rank();
  const ir::Conv& conv = window.conv;
  const Dim groups = conv.groups;
  // [group, filter, channel, window...], and then a phase after each axis of the window.
  filters = move_axis(split_axis(filters, 0, {groups, filters.size(0) / groups}), 1, 2);
  ir::Conv plain{std::vector<int64_t>(rank, 1), conv.dilations, Dims(rank), conv.groups};
  Dims counts(rank);
  for (int axis = rank - 1; axis >= 0; --axis) {
    const int64_t phases = count_phases(conv, axis);
    const Dim taps = divide_up(window.size[axis], phases);
    const Value padded = pad_axis(filters, axis + 3, 0, taps * phases - window.size[axis]);
    filters = reverse(split_axis(padded, axis + 3, {taps, phases}), axis + 3);
    plain.dilations[axis] /= conv.strides[axis] / phases;
    plain.before[axis] = (taps - 1) * plain.dilations[axis];
    counts[axis] = image.size(axis + 2) + plain.before[axis];
  }
  std::vector<int> order{0};
  for (int axis = 0; axis < rank; ++axis) order.push_back(2 * axis + 4);
  order.push_back(1);
  for (int axis = 0; axis < rank; ++axis) order.push_back(2 * axis + 3);
  filters = transpose(filters, concatenated(order, {2}));

  const Value all =
      convolve(channels_last(image), compact(merge_axes(filters, 0, rank + 2)), plain, counts);
  Value result = split_axis(all, rank + 1, ir::sizes_of(filters.shape(), 0, rank + 2));
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = conv.strides[axis];
    const int64_t dilation = conv.dilations[axis];
    result = move_axis(result, rank + 2, axis + 2);
    if (stride == 1 || dilation == 1) {
      result = merge_axes(result, axis + 1, axis + 3);
      continue;
    }
    const Dim size = max((image.size(axis + 2) - 1) * stride + window.reach(axis), 0);
    result = overlap_add(result, {axis + 2, axis + 1, stride, dilation, count_phases(conv, axis)},
                         image.builder().iota(size));
  }
  return channels_first(merge_axes(result, rank + 1, rank + 3));
}

Value transposed_convolution(OpContext& op) {
  Window window(op, filter_window(op, 1));
  const Value x = op.input(0);
  if (x.size(1) != op.input(1).size(0) || x.size(1) % window.conv.groups != 0) {
    op.reject("the channels of {}, do not suit {}, with group={}", op.describe(0), op.describe(1),
              window.conv.groups);
  }
  const std::vector<int64_t> extra = per_axis(op, "output_padding", window.rank(), 0);
  const std::vector<int64_t> wanted = op.integers("output_shape");
  if (!wanted.empty() && length(wanted) < window.rank())
    op.reject("its output_shape needs {} sizes", window.rank());

  Value result = spread_image(x, op.input(1), window);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim stride = window.conv.strides[axis];
    const Dim full = (x.size(axis + 2) - 1) * stride + window.reach(axis) + extra[axis];
    const bool is_sized = !wanted.empty() || op.text("auto_pad", "").starts_with("SAME");
    const Dim size = !wanted.empty() ? Dim(wanted.end()[axis - window.rank()])
                     : is_sized      ? x.size(axis + 2) * stride
                                     : full - window.conv.before[axis] - window.after[axis];
    if (size < 0) op.reject("spatial axis {} of its result would have size {}", axis, size.text());
    if (is_sized) window.share_padding(op, axis, max(full - size, 0));
    const Dim before = window.conv.before[axis];
    result = pad_axis(result, axis + 2, -before, size + before - result.size(axis + 2));
  }
  return with_channel_bias(op, 2, result);
}

Value deformable_convolution(OpContext& op) {
  const Window window = convolution_window(op, 1);
  const Value x = op.input(0);
  const int rank = window.rank();
  const Dim sets = op.positive("offset_group", 1);
  if (x.size(1) % sets != 0)
    op.reject("the channels of {}, do not divide into {} offset groups", op.describe(0),
              sets.text());
  const Dim taps = product(window.size);

  // Samples lie at [n, set, window..., counts...].
  const Dims shape = concatenated(concatenated({x.size(0), sets}, window.size), window.counts);
  const auto per_sample = [&](int index, Dim values) {
    const Value given =
        op.input_shaped(index, concatenated({x.size(0), sets * taps * values}, window.counts));
    return widen(split_axis(given, 1, {sets * taps, values}));
  };
  const auto at = [&](int axis) { return coordinate(op.builder(), shape, axis); };
  std::vector<Taps> axes;
  for (int axis = 0; axis < rank; ++axis) {
    const Value offset = reshape(pick(per_sample(2, rank), 2, axis), shape);
    const Value regular = at(2 + rank + axis) * window.conv.strides[axis] +
                          at(2 + axis) * window.conv.dilations[axis] - window.conv.before[axis];
    axes.push_back(
        zero_outside(linear_taps(cast(regular, offset.type()) + offset), x.size(axis + 2)));
  }
  const Value images = merge_axes(split_axis(x, 1, {sets, x.size(1) / sets}), 0, 2);
  Value samples = interpolate(images, at(0) * sets + at(1), axes);
  if (op.has_input(4)) samples = samples * reshape(per_sample(4, 1), concatenated(shape, {1}));

  // As an image [n, pixel, tap, channel], which one window of all the taps covers.
  samples = reshape(samples, {x.size(0), sets, taps, product(window.counts), x.size(1) / sets});
  const Value columns = merge_axes(transpose(promote(samples, x.type()), {0, 3, 2, 1, 4}), 3, 5);
  const Value filters = unsqueeze(merge_axes(channels_last(op.input(1)), 1, rank + 1), {1});
  const Value result = convolve(columns, filters, {{1, 1}, {1, 1}, Dims(2), window.conv.groups},
                                {product(window.counts), 1});
  return with_channel_bias(op, 3,
                           channels_first(split_axis(squeeze(result, {2}), 1, window.counts)));
}

// With taps that are neighbours, each phase of an axis, modulo the stride, is a sum of a few
// shifted copies of the windows. `x` is [n, c, taps..., windows...].
Value add_shifted_windows(Value x, const Window& window, const Dims& image) {
  const int rank = window.rank();
  std::vector<int> interleaved{0, 1};
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = window.conv.strides[axis];
    const int64_t shifts = divide_up(window.size[axis], stride).concrete();
    const auto shifted = [&](int64_t shift) {
      const Dim taps = min(window.size[axis] - shift * stride, stride);
      const Value phases =
          pad_axis(slice(x, axis + 2, shift * stride, taps), axis + 2, 0, stride - taps);
      return pad_axis(phases, rank + axis + 2, shift, shifts - 1 - shift);
    };
    Value total = shifted(0);
    for (int64_t shift = 1; shift < shifts; ++shift) total = total + shifted(shift);
    x = shifts > 1 ? compact(total) : total;
    interleaved.insert(interleaved.end(), {rank + axis + 2, axis + 2});
  }
  x = compact(transpose(x, interleaved));
  for (int axis = 0; axis < rank; ++axis) {
    x = merge_axes(x, axis + 2, axis + 4);
    const Dim before = window.conv.before[axis];
    x = pad_axis(x, axis + 2, -before, image[axis] + before - x.size(axis + 2));
  }
  return x;
}

bool overlaps_little(const Window& window, int axis) {
  constexpr int64_t kMostShifts = 8;
  const int64_t stride = window.conv.strides[axis];
  return window.conv.dilations[axis] == 1 && window.size[axis] >= stride &&
         window.size[axis] <= kMostShifts * stride;
}

Value columns_to_image(OpContext& op) {
  const Value x = op.input(0, 3);
  const Dims image = op.sizes(1);
  Window window(op, op.sizes(2));
  const int rank = window.rank();
  if (length(image) != rank || product(window.size) == 0)
    op.reject("it needs a positive block size for each axis of the image");
  window.place(op, image);
  Value result =
      reshape(widen(x),
              concatenated(concatenated({x.size(0), x.size(1) / product(window.size)}, window.size),
                           window.counts));
  if (std::ranges::all_of(integers(0, rank),
                          [&](int axis) { return overlaps_little(window, axis); }))
    return add_shifted_windows(result, window, image);
  // The last axis is gathered element by element, so it comes when the least is left.
  for (int axis = 0; axis < rank; ++axis) {
    const Cover cover{2, rank + 2, window.conv.strides[axis], window.conv.dilations[axis],
                      count_phases(window.conv, axis)};
    result = overlap_add(result, cover, op.builder().iota(image[axis]) + window.conv.before[axis]);
  }
  return result;
}

}  // namespace

Table convolution_operators() {
  return {
      {"Conv", 1, "T, T, T? -> T", {kFloats}, kConvolutionAttributes, convolution},
      {"ConvTranspose",
       1,
       "T, T, T? -> T",
       {kFloats},
       "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations:ints group:int kernel_shape:ints "
       "output_padding:ints output_shape:ints pads:ints strides:ints",
       transposed_convolution},
      {"DeformConv",
       19,
       "T, T, T, T?, T? -> T",
       {kFloats},
       "dilations:ints group:int kernel_shape:ints offset_group:int pads:ints strides:ints",
       deformable_convolution},
      {"Col2Im",
       18,
       "T, int64, int64 -> T",
       {kNumbers},
       "dilations:ints pads:ints strides:ints",
       columns_to_image},
  };
}

}  // namespace onnxfuse::ops
