#include "ir/convolution.h"

#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::ir {
namespace {

Dims spatial_sizes(const Dims& shape) { return sizes_of(shape, 1, length(shape) - 1); }

Value padding_of(const Values& operands) {
  return operands.size() > 2 ? operands[2] : operands[0].builder().real(operands[0].type(), 0);
}

// Whether the windows tile the image, so that laying them out as rows copies nothing twice.
bool is_plain_product(Value filters, const Conv& conv) {
  const Dims window = spatial_sizes(filters.shape());
  const bool moves_little = known_equal(product(window), 1) || filters.size(-1).estimate() < 16;
  return conv.groups == 1 && moves_little &&
         known_equal(window, Dims(conv.strides.begin(), conv.strides.end()));
}

// From the operands of a `Conv`.
Value convolve_as(DType type, const Values& operands, const Conv& conv, const Dims& sizes) {
  const Value image = operands[0];
  const Value filters = operands[1];
  Builder& builder = image.builder();
  const Dims shape = concatenated(concatenated({image.size(0)}, sizes), {filters.size(0)});
  if (!is_plain_product(filters, conv)) return builder.add(conv, type, shape, operands);
  const Value x = im2col(image, conv, sizes, spatial_sizes(filters.shape()), padding_of(operands));
  const Value rows = merge_axes(x, length(sizes) + 1, x.rank());
  const Value matrix = merge_axes(filters, 1, filters.rank());
  return (conv.is_exact ? exact_matmul : matmul)(rows, transpose(matrix, {1, 0}));
}

}  // namespace

bool is_depthwise(const Dims& filters, const Conv& conv) {
  return conv.groups > 1 && known_equal(filters[0], conv.groups) && known_equal(filters.back(), 1);
}

Value im2col(Value image, const Conv& conv, const Dims& sizes, const Dims& window, Value fill) {
  const int rank = length(sizes);
  Dims before(image.rank());
  Dims after(image.rank());
  for (int axis = 0; axis < rank; ++axis) {
    const Dim needed =
        (sizes[axis] - 1) * conv.strides[axis] + (window[axis] - 1) * conv.dilations[axis] + 1;
    before[axis + 1] = conv.before[axis];
    after[axis + 1] = max(needed - conv.before[axis] - image.size(axis + 1), 0);
  }
  Value x = pad(image, before, after, fill);
  for (int axis = 0; axis < rank; ++axis) {
    x = windows(x, axis + 1, sizes[axis], conv.strides[axis], window[axis], conv.dilations[axis]);
    x = move_axis(x, axis + 2, x.rank() - 2);
  }
  return x;
}

Value convolve_by_windows(Value image, Value filters, const Conv& conv, const Dims& shape) {
  const int rank = image.rank() - 2;
  const Value zero = image.builder().real(image.type(), 0);
  const Value x = im2col(image, conv, spatial_sizes(shape), spatial_sizes(filters.shape()), zero);
  // Both become [..., window..., group, filter, channel].
  const Value inputs = split_axis(x, x.rank() - 1, {conv.groups, 1, filters.size(-1)});
  const Value weights =
      split_axis(move_axis(filters, 0, rank), rank, {conv.groups, filters.size(0) / conv.groups});
  const Value terms =
      widen(inputs) * widen(weights.node().is_constant ? compact(weights) : weights);
  const std::vector<int> axes = concatenated(integers(rank + 1, 2 * rank + 1), {terms.rank() - 1});
  return reshape(promote(sum(terms, axes), image.type()), shape);
}

Value convolve(Value image, Value filters, const Conv& conv, const Dims& sizes) {
  Builder& builder = image.builder();
  const Dims shape = concatenated(concatenated({image.size(0)}, sizes), {filters.size(0)});
  if (product(spatial_sizes(image.shape())) * filters.size() == 0)
    return full(builder, image.type(), shape, 0);
  if (!is_float(image.type())) return convolve_by_windows(image, filters, conv, shape);
  // A few filters for each channel make a poor product, but are depthwise on repeated channels.
  constexpr int64_t kMostRepeats = 8;
  const int64_t repeats = (filters.size(0) / conv.groups).known().value_or(1);
  if (conv.groups > 1 && known_equal(filters.size(-1), 1) && repeats > 1 &&
      repeats <= kMostRepeats) {
    Conv depthwise = conv;
    depthwise.groups *= repeats;
    return convolve(repeat(compact(image), image.rank() - 1, repeats), filters, depthwise, sizes);
  }
  return convolve_as(image.type(), {image, filters}, conv, sizes);
}

Value convolve_bytes(Value image, Value filters, Value fill, const Conv& conv, const Dims& sizes) {
  return convolve_as(DType::Int32, {image, filters, fill}, conv, sizes);
}

bool is_depthwise(Value convolution) {
  return is_depthwise(convolution.operand(1).shape(), *convolution.node().as<Conv>());
}

Dim reach_of(Value convolution, int axis) {
  return (convolution.operand(1).size(axis + 1) - 1) *
             convolution.node().as<Conv>()->dilations[axis] +
         1;
}

Value padded_in_memory(Value convolution, int axis) {
  Conv conv = *convolution.node().as<Conv>();
  const Value image = convolution.operand(0);
  const Dim before = std::exchange(conv.before[axis], 0);
  const Dim needed =
      (convolution.size(axis + 1) - 1) * conv.strides[axis] + reach_of(convolution, axis);
  Values operands = convolution.operands();
  operands[0] = pad_axis(image, axis + 1, before, max(needed - before - image.size(axis + 1), 0),
                         padding_of(operands));
  return convolution.builder().add(conv, convolution.type(), convolution.shape(), operands);
}

}  // namespace onnxfuse::ir
