#include "ops/sampling.h"

#include "ops/window.h"

namespace onnxfuse::ops {
namespace {

// A wild position stays far outside, but cannot overflow.
Value index_below(Value position) {
  return cast(clamp(floor(position), -0x1p42, 0x1p42), DType::Int64);
}

}  // namespace

Value linear_weight(Value distance) { return max(1 - abs(distance), 0); }

Value cubic_weight(Value distance, double a) {
  const Value x = abs(distance);
  const Value near = (x * (a + 2) - (a + 3)) * x * x + 1;
  const Value far = (((x - 5) * x + 8) * x - 4) * a;
  return where(x <= 1, near, where(x >= 2, 0, far));
}

Taps linear_taps(Value position) {
  const Value fraction = position - floor(position);
  return {{index_below(position), 1 - fraction}, {index_below(position) + 1, fraction}};
}

Taps cubic_taps(Value position, double a) {
  return map_to_vector(integers(-1, 3), [&](int step) {
    return Tap{index_below(position) + step, cubic_weight(position - floor(position) - step, a)};
  });
}

Taps zero_outside(Taps taps, Dim size) {
  for (auto& [index, weight] : taps) weight = where((index >= 0) & (index < size), weight, 0);
  return clamp_to_edge(std::move(taps), size);
}

Taps clamp_to_edge(Taps taps, Dim size) {
  for (Tap& tap : taps) {
    if (size == 0 && tap.index.size() != 0) fail<InputError>("cannot sample an axis of size 0");
    tap.index = clamp(tap.index, 0, size - 1);
  }
  return taps;
}

Values weighted_neighbours(Value images, Value image_index, const std::vector<Taps>& axes) {
  constexpr size_t kMostNeighbours = 256;
  Taps corners{{image_index, images.builder().real(axes[0][0].weight.type(), 1)}};
  for (int axis = 0; axis < length(axes); ++axis) {
    if (corners.size() * axes[axis].size() > kMostNeighbours) {
      fail<UnsupportedError>("each sample would read more pixels than the limit of {}",
                             kMostNeighbours);
    }
    for (const Tap& corner : std::exchange(corners, {})) {
      for (const Tap& tap : axes[axis]) {
        corners.push_back(
            {corner.index * images.size(axis + 2) + tap.index, corner.weight * tap.weight});
      }
    }
  }
  const Value pixels = merge_axes(compact(channels_last(images)), 0, images.rank() - 1);
  return map_to_vector(corners, [&](const Tap& corner) {
    return promote(take(pixels, corner.index, 0), corner.weight.type()) *
           unsqueeze(corner.weight, {corner.weight.rank()});
  });
}

Value interpolate(Value images, Value image_index, const std::vector<Taps>& axes) {
  const Values terms = weighted_neighbours(images, image_index, axes);
  return std::accumulate(terms.begin() + 1, terms.end(), terms[0],
                         [](Value a, Value b) { return a + b; });
}

}  // namespace onnxfuse::ops
