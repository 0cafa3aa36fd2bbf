#pragma once

#include "backend/launch.h"

namespace onnxfuse::backend::cpu {

/// Finds, for each pixel of a convolution's result, the runs of the image that its window covers.
/// A run is one pixel's channels, or a whole line of the window where that is contiguous.
class Indirection {
 public:
  Indirection(const Call& call, const ir::Sizes& sizes);

  int64_t taps() const { return std::ssize(taps_); }
  int64_t pixels() const { return pixels_; }

  /// Writes, for each tap in turn, a pointer for each of `rows` pixels. Padding points at zeros,
  /// unless other `padding` of `padding_bytes()` is given.
  void find(const std::byte* image, int64_t group, int64_t first_pixel, int64_t rows,
            const std::byte** pointers, const std::byte* padding = nullptr) const;

  int64_t padding_bytes() const { return std::ssize(zeros_); }

 private:
  struct Axis {
    int64_t image;
    int64_t result;
    int64_t stride;
    int64_t before;
    int64_t bytes;  // From one position of the image to the next.
  };

  std::vector<Axis> axes_;   // The batch, and then the spatial axes.
  std::vector<Shape> taps_;  // How far each lies from the window's corner, along each axis.
  int64_t pixels_ = 1;
  int64_t group_bytes_;
  std::vector<std::byte> zeros_;
};

}  // namespace onnxfuse::backend::cpu
