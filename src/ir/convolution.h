// Convolution and sliding windows, on images [n, space..., c].
#pragma once

#include "ir/builder.h"

namespace onnxfuse::ir {

/// See `Conv`. `sizes` are those of the result's spatial axes.
Value convolve(Value image, Value filters, const Conv& conv, const Dims& sizes);

/// Likewise, for uint8 that is padded with the scalar `fill`, and int8 filters.
Value convolve_bytes(Value image, Value filters, Value fill, const Conv& conv, const Dims& sizes);

/// The same as a reduction, in any type. `shape` is the result's.
Value convolve_by_windows(Value image, Value filters, const Conv& conv, const Dims& shape);

/// Gives [n, sizes..., window..., c], with `fill` outside the image.
Value im2col(Value image, const Conv& conv, const Dims& sizes, const Dims& window, Value fill);

/// Whether each channel has one filter, which sees no other.
bool is_depthwise(const Dims& filters, const Conv& conv);
bool is_depthwise(Value convolution);

/// The positions along a spatial axis, from the first to the last, that one window spans.
Dim reach_of(Value convolution, int axis);

/// The same convolution, with the padding along one spatial axis written into its image.
Value padded_in_memory(Value convolution, int axis);

}  // namespace onnxfuse::ir
