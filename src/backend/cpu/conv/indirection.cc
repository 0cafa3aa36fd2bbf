#include "backend/cpu/conv/indirection.h"

#include "backend/cpu/simd/routines.h"
#include "core/limits.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {

Indirection::Indirection(const Call& call, const ir::Sizes& sizes) {
  const auto& conv = std::get<ir::Conv>(call.primitive);
  const Shape image = sizes(call.inputs[0].shape);
  const Shape strides = dense_strides(image);
  const Shape result = sizes(call.outputs[0].shape);
  const auto width = static_cast<int64_t>(size_of(call.inputs[0].type));
  Shape window = sizes(call.inputs[1].shape);
  group_bytes_ = image.back() / conv.groups * width;
  window.pop_back();
  window[0] = 1;
  const Shape steps = concatenated({1}, conv.strides);
  const Shape dilations = concatenated({1}, conv.dilations);
  const Shape before = concatenated({0}, sizes(conv.before));
  for (size_t axis = 0; axis < window.size(); ++axis) {
    axes_.push_back({image[axis], result[axis], steps[axis], before[axis], strides[axis] * width});
    pixels_ *= result[axis];
  }
  zeros_.resize(window.back() * image.back() * width + kVectorBytes);

  const Axis& last = axes_.back();
  const bool stays_inside =
      last.before == 0 && (last.result - 1) * last.stride + window.back() <= last.image;
  if (conv.groups == 1 && dilations.back() == 1 && stays_inside) window.back() = 1;
  for (int64_t number = 0; number < product_of(window); ++number) {
    Shape& tap = taps_.emplace_back(window.size());
    for (int64_t axis = length(window) - 1, rest = number; axis >= 0; rest /= window[axis--]) {
      tap[axis] = rest % window[axis] * dilations[axis];
    }
  }
}

void Indirection::find(const std::byte* image, int64_t group, int64_t first_pixel, int64_t rows,
                       const std::byte** pointers, const std::byte* padding) const {
  if (padding == nullptr) padding = zeros_.data();
  const Axis last = axes_.back();
  const int outer_axes = length(axes_) - 1;
  std::array<int64_t, limits::kRank> corner;
  // A line at a time, along which only the last axis moves.
  for (int64_t row = 0; row < rows;) {
    auto [line, column] = std::div(first_pixel + row, last.result);
    const int64_t count = std::min(rows - row, last.result - column);
    for (int axis = outer_axes - 1; axis >= 0; line /= axes_[axis--].result) {
      corner[axis] = line % axes_[axis].result * axes_[axis].stride - axes_[axis].before;
    }
    for (const std::byte** to = pointers + row; const Shape& tap : taps_) {
      int64_t offset = group * group_bytes_;
      uint64_t extent = last.image;
      for (int axis = 0; axis < outer_axes; ++axis) {
        const int64_t at = corner[axis] + tap[axis];
        if (at < 0 || at >= axes_[axis].image) extent = 0;
        offset += at * axes_[axis].bytes;
      }
      const int64_t start = column * last.stride - last.before + tap.back();
      const auto is_padding = [&](int64_t i) {
        return static_cast<uint64_t>(start + i * last.stride) >= extent;
      };
      int64_t begin = 0;
      int64_t end = count;
      while (begin < end && is_padding(begin)) to[begin++] = padding;
      while (begin < end && is_padding(end - 1)) to[--end] = padding;
      offset += (start + begin * last.stride) * last.bytes;
#pragma GCC unroll 4
      for (; begin < end; ++begin, offset += last.stride * last.bytes) to[begin] = image + offset;
      to += rows;
    }
    row += count;
  }
}

}  // namespace onnxfuse::backend::cpu
