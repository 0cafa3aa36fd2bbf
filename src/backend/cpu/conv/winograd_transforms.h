// Winograd's F(2 x 2, 3 x 3): a square of four results takes 16 products in place of 36. Its
// transforms only add, subtract and halve, so it is as accurate as the plain sums.
#pragma once

#include <array>
#include <cstdint>

namespace onnxfuse::backend::cpu {

/// The pixels that a square of results reads, and so the terms of each transform.
inline constexpr int kWinogradTerms = 16;

/// No vector is longer.
inline constexpr int64_t kLeastWinogradChannels = 16;

struct WinogradTransforms {
  static WinogradTransforms choose();

  /// From the pixels under a square, row by row, to terms that lie `term_stride` apart.
  void (*of_pixels)(const std::array<const float*, kWinogradTerms>& pixels, int64_t channels,
                    float* terms, int64_t term_stride);

  /// From whole vectors of products to the square's two lines, whose pixels are `columns` apart.
  /// False if a result is not finite.
  bool (*of_products)(const float* terms, int64_t term_stride, int64_t columns, float* upper,
                      float* lower);
};

std::array<float, kWinogradTerms> winograd_filter(const std::array<float, 9>& window);

}  // namespace onnxfuse::backend::cpu
