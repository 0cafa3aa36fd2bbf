#pragma once

#include "backend/cpu/gemm/matmul.h"

namespace onnxfuse::backend::cpu {

/// The image of a depthwise convolution, where its producer is a pointwise one that widens it. A
/// large one is made a few lines at a time, which are filtered while they are still in the cache.
class ExpandedImage {
 public:
  /// Is given a frame that has the image's lines for these pixels of the result.
  using Filter = std::function<void(const Frame&, int64_t first_pixel, int64_t end_pixel)>;

  static bool suits(const Call& convolution, const Call& producer);

  ExpandedImage(const Call& convolution, const Binder& binder, ThreadPool& pool,
                PackedWeights& packed);

  bool is_in_bands() const { return band_lines_ > 0; }

  /// If it is not in bands, it is all in the step's scratch.
  int64_t scratch_bytes() const { return is_in_bands() ? 0 : images_ * height_ * line_bytes_; }

  /// Makes it whole, and gives the buffers with it among them.
  std::vector<Address> make(const Frame& frame) const;

  void run_in_bands(const Frame& frame, const Filter& filter) const;

  std::string schedule() const;

 private:
  /// Counted through all the images.
  struct Lines {
    int64_t begin;
    int64_t end;
  };

  int64_t choose_band_lines();
  Lines needed_by(Lines of_result) const;
  void run_part(const Frame& frame, Lines part, const Filter& filter) const;

  MatMulLaunch producer_;
  int buffer_;
  int64_t images_;
  int64_t height_;
  int64_t width_;
  int64_t line_bytes_;
  int64_t result_height_;
  int64_t result_width_;
  int64_t stride_;
  int64_t before_;
  int64_t reach_;  // Of a window, in lines.
  ThreadPool& pool_;
  int64_t parts_ = 1;
  int64_t band_lines_;  // Of the result.
};

}  // namespace onnxfuse::backend::cpu
