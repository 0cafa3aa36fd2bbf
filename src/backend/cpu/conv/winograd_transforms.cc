#include "backend/cpu/conv/winograd_transforms.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/winograd_transforms.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

using Four = std::array<Vector<float>, 4>;

HWY_INLINE Four differences(const Four& x) {
  return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]};
}

void transform_pixels(const std::array<const float*, kWinogradTerms>& pixels, int64_t channels,
                      float* terms, int64_t term_stride) {
  const Tag<float> d;
  for (int64_t next = 0; next < channels; next += kLanes<float>) {
    const int64_t channel = std::min(next, channels - kLanes<float>);
    const auto line = [&](int row) HWY_ATTR {
      const auto at = [&](int column)
                          HWY_ATTR { return hn::LoadU(d, pixels[4 * row + column] + channel); };
      return differences({at(0), at(1), at(2), at(3)});
    };
    // The last line is the only one that the squares above have not read.
    __builtin_prefetch(pixels[14] + 8 * channels + channel);
    __builtin_prefetch(pixels[15] + 8 * channels + channel);
    __builtin_prefetch(pixels[10] + 8 * channels + channel);
    __builtin_prefetch(pixels[11] + 8 * channels + channel);
    const std::array lines{line(0), line(1), line(2), line(3)};
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      const Four column = differences({lines[0][j], lines[1][j], lines[2][j], lines[3][j]});
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i)
        hn::StoreU(column[i], d, terms + (4 * i + j) * term_stride + channel);
    }
  }
}

bool transform_products(const float* terms, int64_t term_stride, int64_t columns, float* upper,
                        float* lower) {
  const Tag<float> d;
  auto probe = hn::Zero(d);
  for (int64_t column = 0; column < columns; column += kLanes<float>) {
    std::array<Four, 2> lines;
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      const auto at = [&](int i) HWY_ATTR {
        return hn::LoadU(d, terms + (4 * i + j) * term_stride + column);
      };
      lines[0][j] = at(0) + (at(1) + at(2));
      lines[1][j] = (at(1) - at(2)) - at(3);
    }
#pragma GCC unroll 2
    for (int i = 0; i < 2; ++i) {
      const auto left = lines[i][0] + (lines[i][1] + lines[i][2]);
      const auto right = (lines[i][1] - lines[i][2]) - lines[i][3];
      hn::StoreU(left, d, (i == 0 ? upper : lower) + column);
      hn::StoreU(right, d, (i == 0 ? upper : lower) + columns + column);
      probe = hn::MulAdd(left + right, hn::Zero(d), probe);
    }
  }
  return hn::AllFalse(d, hn::IsNaN(probe));
}

}  // namespace

WinogradTransforms find_transforms() { return {transform_pixels, transform_products}; }

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_transforms);

WinogradTransforms WinogradTransforms::choose() { return HWY_DYNAMIC_DISPATCH(find_transforms)(); }

// In float64, so that each term is rounded once.
std::array<float, kWinogradTerms> winograd_filter(const std::array<float, 9>& window) {
  const auto spread = [](double a, double b, double c) {
    return std::array{a, (a + c + b) / 2, (a + c - b) / 2, c};
  };
  const std::array lines{spread(window[0], window[1], window[2]),
                         spread(window[3], window[4], window[5]),
                         spread(window[6], window[7], window[8])};
  std::array<float, kWinogradTerms> terms;
  for (int j = 0; j < 4; ++j) {
    const std::array column = spread(lines[0][j], lines[1][j], lines[2][j]);
    for (int i = 0; i < 4; ++i) terms[4 * i + j] = static_cast<float>(column[i]);
  }
  return terms;
}

}  // namespace onnxfuse::backend::cpu
#endif
