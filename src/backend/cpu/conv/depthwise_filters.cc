#include "backend/cpu/conv/depthwise_filters.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/depthwise_filters.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/gemm/finishing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

template <typename D>
HWY_INLINE hn::Vec<D> read_channels(D d, const float* from) {
  return hn::LoadU(d, from);
}

// Products of bytes, and the sums of a window's, are exact in floats.
template <typename D>
HWY_INLINE hn::Vec<D> read_channels(D d, const uint8_t* from) {
  return hn::ConvertTo(
      d, hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<uint8_t, D>(), from)));
}

// Several pixels share each load of a filter, and hide the latency of each other's additions. If
// they lie `kStride` apart in one line, under a window `kWidth` wide, they share the image's too.
template <typename T, typename D, int kPixels, int kWidth = 1, int kStride = 1>
void filter_pixels(const Filtering& work, int64_t first) {
  const D d;
  const auto [taps, tap_count, rows, filters, channels, out, finishing] = work;
  constexpr int64_t kCount = hn::MaxLanes(D());
  for (int64_t next = 0; next < channels; next += kCount) {
    const int64_t channel = std::min(next, channels - kCount);
    auto totals = repeated<kPixels>(hn::Zero(d));
    for (int64_t tap = 0; tap < tap_count; tap += kWidth) {
      std::array<hn::Vec<D>, kWidth> weights;
#pragma GCC unroll 8
      for (int k = 0; k < kWidth; ++k)
        weights[k] = hn::LoadU(d, filters + (tap + k) * channels + channel);
      // The last lines of the window are new. Each is one run, which the loop so fetches in order.
      if (kWidth > 1 && tap + kStride * kWidth >= tap_count) {
        constexpr int64_t kRun = kPixels * kStride;
        const T* ahead = reinterpret_cast<const T*>(taps[(tap + kWidth - 1) * rows + first]) +
                         kRun * (2 * channels + next);
#pragma GCC unroll 16
        for (int64_t i = 0; i < kRun * kCount; i += kCacheLine / sizeof(T))
          __builtin_prefetch(ahead + i, 0, 2);
      }
#pragma GCC unroll 20
      for (int at = 0; at < (kPixels - 1) * kStride + kWidth; ++at) {
        const int last = std::min(at / kStride, kPixels - 1);
        const std::byte* pixel = taps[(tap + at - last * kStride) * rows + first + last];
        const T* from = reinterpret_cast<const T*>(pixel) + channel;
        const auto x = read_channels(d, from);
#pragma GCC unroll 8
        for (int i = 0; i < kPixels; ++i) {
          const int k = at - i * kStride;
          if (k >= 0 && k < kWidth) totals[i] = hn::MulAdd(x, weights[k], totals[i]);
        }
      }
    }
    if (std::is_same_v<T, float> && finishing != nullptr) {
      const int64_t ahead = (first + 2 * kPixels) * channels + next * kPixels;
#pragma GCC unroll 8
      for (int64_t i = 0; i < kPixels * kCount; i += kCacheLine / sizeof(float))
        __builtin_prefetch(finishing->result + ahead + i, 1);
      finish_totals<kPixels, 1>(d, totals.data(), *finishing, first, channel);
      continue;
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) {
      if constexpr (std::is_integral_v<T>) totals[i] = hn::BitCast(d, hn::NearestInt(totals[i]));
      hn::StoreU(totals[i], d, out + (first + i) * channels + channel);
    }
  }
}

template <typename T, typename D>
Filters filters_for(int64_t width, int64_t stride) {
  Filters found{filter_pixels<T, D, 1>, filter_pixels<T, D, kTogether>,
                filter_pixels<T, D, kTogether>};
  if constexpr (std::is_same_v<D, Tag<float>>) {
    if (width == 3 && stride == 1) found.neighbours = filter_pixels<T, D, kTogether, 3, 1>;
    if (width == 3 && stride == 2) found.neighbours = filter_pixels<T, D, kTogether, 3, 2>;
    if (width == 5 && stride == 1) found.neighbours = filter_pixels<T, D, kTogether, 5, 1>;
    if (width == 5 && stride == 2) found.neighbours = filter_pixels<T, D, kTogether, 5, 2>;
    if (width == 7 && stride == 1) found.neighbours = filter_pixels<T, D, kTogether, 7, 1>;
  }
  return found;
}

template <typename T>
Filters filters_of_type(int64_t channels, int64_t width, int64_t stride) {
  if (channels >= HWY_LANES(float)) return filters_for<T, Tag<float>>(width, stride);
  return channels >= 4 ? filters_for<T, hn::CappedTag<float, 4>>(width, stride)
                       : filters_for<T, hn::CappedTag<float, 1>>(width, stride);
}

}  // namespace

Filters find_filters(DType image, int64_t channels, int64_t width, int64_t stride) {
  return (image == DType::UInt8 ? filters_of_type<uint8_t> : filters_of_type<float>)(channels,
                                                                                     width, stride);
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_filters);

Filters Filters::choose(DType image, int64_t channels, int64_t width, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(find_filters)(image, channels, width, stride);
}

}  // namespace onnxfuse::backend::cpu
#endif
