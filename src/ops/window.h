// The geometry that convolutions and pools share, on images [n, c, space...].
#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

inline constexpr std::string_view kConvolutionAttributes =
    "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations:ints group:int kernel_shape:ints "
    "pads:ints strides:ints";

/// Every list has an entry for each spatial axis.
struct Window {
  /// From the attributes alone: `auto_pad` is not applied, and there are no counts yet.
  Window(OpContext& op, Dims size);

  /// Applies `auto_pad` and `ceil_mode`, and counts the windows that fit.
  Window& place(OpContext& op, const Dims& image);

  int rank() const { return length(size); }

  /// From the first element of a window to its last, inclusive.
  Dim reach(int axis) const { return (size[axis] - 1) * conv.dilations[axis] + 1; }

  /// Divides padding between the two ends, as `auto_pad` says.
  void share_padding(OpContext& op, int axis, Dim total);

  Dims size;
  ir::Conv conv;
  Dims after;
  Dims counts;
};

inline Dims spatial_sizes(Value image) { return ir::sizes_of(image.shape(), 2, image.rank()); }
inline Value channels_last(Value image) { return move_axis(image, 1, image.rank() - 1); }
inline Value channels_first(Value image) { return move_axis(image, image.rank() - 1, 1); }

/// Conv's own lowering, which other operators wrap.
Value convolution(OpContext& op);

/// An attribute of `count` entries, each at least `least`, which also stands in if it is absent or
/// empty.
std::vector<int64_t> per_axis(OpContext& op, std::string_view name, size_t count, int64_t least);

/// The spatial sizes of input `filters`, checked against input 0 and `kernel_shape`.
Dims filter_window(OpContext& op, int filters);

/// That window, placed on input 0, whose channels are checked too.
Window convolution_window(OpContext& op, int filters);

Value convolve_channels_first(Value image, Value filters, const Window& window);

}  // namespace onnxfuse::ops
