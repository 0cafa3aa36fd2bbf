// Reading an image between its pixels.
#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// One neighbour along an axis, for each of the places that are sampled.
struct Tap {
  Value index;
  Value weight;
};

using Taps = std::vector<Tap>;

/// The weight of a pixel at a distance.
Value linear_weight(Value distance);
Value cubic_weight(Value distance, double a);

/// Around a position. Their indices may be out of range.
Taps linear_taps(Value position);
Taps cubic_taps(Value position, double a);

/// These bring the indices into an axis of `size`.
Taps zero_outside(Taps taps, Dim size);
Taps clamp_to_edge(Taps taps, Dim size);

/// The weighted pixels of `images` [n, c, space...] around each place, with the channels last.
/// `image_index` broadcasts with the taps, which are in range.
Values weighted_neighbours(Value images, Value image_index, const std::vector<Taps>& axes);

/// Their sum.
Value interpolate(Value images, Value image_index, const std::vector<Taps>& axes);

}  // namespace onnxfuse::ops
