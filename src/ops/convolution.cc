#include "ir/convolution.h"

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

// Zeros between neighbours.
Value dilate(Value x, int axis, Dim dilation) {
  const Value spread =
      merge_axes(pad_axis(unsqueeze(x, {axis + 1}), axis + 1, 0, dilation - 1), axis, axis + 2);
  return slice(spread, axis, 0, (x.size(axis) - 1) * dilation + 1);
}

// Each phase of the result, modulo the strides, is a plain convolution with a share of the taps.
// One convolution computes them all as channels, which are then interleaved.
Value spread_image(Value image, Value filters, const Window& window) {
  const int rank = window.rank();
  const Dim groups = window.conv.groups;
  // [group, filter, channel, window...], and then a phase after each axis of the window.
  filters = move_axis(split_axis(filters, 0, {groups, filters.size(0) / groups}), 1, 2);
  ir::Conv plain{std::vector<int64_t>(rank, 1), std::vector<int64_t>(rank, 1), Dims(rank),
                 window.conv.groups};
  Dims counts(rank);
  for (int axis = rank - 1; axis >= 0; --axis) {
    const Dim stride = window.conv.strides[axis];
    const Dim taps = divide_up(window.reach(axis), stride);
    const Value padded = pad_axis(dilate(filters, axis + 3, window.conv.dilations[axis]), axis + 3,
                                  0, taps * stride - window.reach(axis));
    filters = reverse(split_axis(padded, axis + 3, {taps, stride}), axis + 3);
    plain.before[axis] = taps - 1;
    counts[axis] = image.size(axis + 2) + taps - 1;
  }
  std::vector<int> order{0};
  for (int axis = 0; axis < rank; ++axis) order.push_back(2 * axis + 4);
  order.push_back(1);
  for (int axis = 0; axis < rank; ++axis) order.push_back(2 * axis + 3);
  filters = transpose(filters, concatenated(order, {2}));

  const Value phases =
      convolve(channels_last(image), compact(merge_axes(filters, 0, rank + 2)), plain, counts);
  Value result = split_axis(phases, rank + 1, ir::sizes_of(filters.shape(), 0, rank + 2));
  for (int axis = 0; axis < rank; ++axis) {
    result = merge_axes(move_axis(result, rank + 2, axis + 2), axis + 1, axis + 3);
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

// Each pixel sums what the windows that cover it hold for it, one axis at a time.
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
  for (int axis = rank - 1; axis >= 0; --axis) {
    const Dims plane{window.size[axis], image[axis]};
    const Value tap = coordinate(op.builder(), plane, 0);
    const Value start = coordinate(op.builder(), plane, 1) + window.conv.before[axis] -
                        tap * window.conv.dilations[axis];
    const Value number = start / window.conv.strides[axis];
    const Value covers = equal(number * window.conv.strides[axis], start) & (number >= 0) &
                         (number < window.counts[axis]);
    // The taps of this axis are the last that remain, and go next to its counts.
    const int at = 2 * axis + 2;
    const Value paired = merge_axes(move_axis(result, axis + 2, at), at, at + 2);
    const Value terms = take(paired, where(covers, tap * window.counts[axis] + number, 0), at);
    result = squeeze(sum(where(unsqueeze(covers, integers(2, terms.rank() - at)), terms, 0), {at}),
                     {at});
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
