// A convolution with one filter for each channel, in which there is no product of matrices.

#include "backend/cpu/finisher.h"
#include "backend/cpu/launches.h"
#include "backend/cpu/taps.h"
#include "backend/cpu/tile_runner.h"
#include "core/util.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/depthwise.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

// Several pixels share each load of a filter, and hide the latency of each other's additions.
template <int kPixels, typename D>
HWY_INLINE void filter_pixels(D d, const std::byte* const* taps, int64_t tap_count, int64_t rows,
                              const float* filters, int64_t channels, float* out) {
  constexpr int64_t kCount = hn::MaxLanes(D());
  for (int64_t next = 0; next < channels; next += kCount) {
    const int64_t channel = std::min(next, channels - kCount);
    std::array<hn::Vec<D>, kPixels> totals;
    totals.fill(hn::Zero(d));
    for (int64_t tap = 0; tap < tap_count; ++tap) {
      const auto weight = hn::LoadU(d, filters + tap * channels + channel);
#pragma GCC unroll 8
      for (int i = 0; i < kPixels; ++i) {
        const auto* pixel = reinterpret_cast<const float*>(taps[tap * rows + i]);
        totals[i] = hn::MulAdd(hn::LoadU(d, pixel + channel), weight, totals[i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) hn::StoreU(totals[i], d, out + i * channels + channel);
  }
}

template <typename D>
void filter_rows(D d, const std::byte* const* taps, int64_t tap_count, int64_t rows,
                 const float* filters, int64_t channels, float* out) {
  constexpr int kTogether = 7;
  int64_t row = 0;
  for (; row + kTogether <= rows; row += kTogether) {
    filter_pixels<kTogether>(d, taps + row, tap_count, rows, filters, channels,
                             out + row * channels);
  }
  for (; row < rows; ++row) {
    filter_pixels<1>(d, taps + row, tap_count, rows, filters, channels, out + row * channels);
  }
}

}  // namespace

void filter_block(const std::byte* const* taps, int64_t tap_count, int64_t rows,
                  const float* filters, int64_t channels, float* out) {
  const auto run = [&](auto d) { filter_rows(d, taps, tap_count, rows, filters, channels, out); };
  if (channels >= kLanes<float>) return run(Tag<float>());
  channels >= 4 ? run(hn::CappedTag<float, 4>()) : run(hn::CappedTag<float, 1>());
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(filter_block);

namespace {

class DepthwiseLaunch : public Launch {
 public:
  DepthwiseLaunch(const Call& call, const Binder& binder, ThreadPool& pool)
      : image_(binder.array(call.inputs[0])),
        filters_(binder.array(call.inputs[1])),
        taps_(call, binder.sizes()),
        channels_(filters_.shape[0]),
        block_rows_(std::min(round_up(ceil_div(kBlockElements, channels_), 7), taps_.pixels())),
        epilogue_(*call.epilogue,
                  Tiling::for_blocks(Space(*call.epilogue, binder.sizes()), block_rows_, channels_),
                  binder, channels_),
        finisher_(Finisher::of(*call.epilogue, binder)),
        pool_(pool) {}

  void run(const Frame& frame) const override {
    const int64_t out_bytes = round_up(block_rows_ * channels_ * 4, kVectorBytes) + kVectorBytes;
    const auto cycles = static_cast<double>(block_rows_ * channels_ * (taps_.count() + 4)) / 8;
    pool_.run_ranges(
        ceil_div(taps_.pixels(), block_rows_), cycles, [&](int64_t begin, int64_t end) {
          std::byte* const out =
              thread_scratch(ScratchUse::Products, out_bytes + block_rows_ * taps_.count() * 8);
          auto* const pointers = reinterpret_cast<const std::byte**>(out + out_bytes);
          TileRunner epilogue(epilogue_, frame);
          for (int64_t first = begin * block_rows_; first < end * block_rows_;
               first += block_rows_) {
            const int64_t rows = std::min(block_rows_, taps_.pixels() - first);
            taps_.find(frame[image_.place].pointer, 0, first, rows, pointers);
            HWY_DYNAMIC_DISPATCH(filter_block)(pointers, taps_.count(), rows,
                                               frame[filters_.place].as<float>(), channels_,
                                               reinterpret_cast<float*>(out));
            finisher_ ? finisher_->run(frame, out, channels_, first, rows, 0, channels_)
                      : epilogue.run_block(out, first, rows, 0, channels_);
          }
        });
  }

  std::string schedule() const override {
    return fmt::format("depthwise, {} taps in blocks of {} x {}", taps_.count(), block_rows_,
                       channels_);
  }

 private:
  // What stays in the L1 cache until the epilogue has seen it.
  static constexpr int64_t kBlockElements = 2048;

  Array image_;
  Array filters_;
  Taps taps_;
  int64_t channels_;
  int64_t block_rows_;
  TileProgram epilogue_;
  std::optional<Finisher> finisher_;  // Which then takes its place.
  ThreadPool& pool_;
};

}  // namespace

LaunchPtr bind_depthwise(const Call& call, const Binder& binder, ThreadPool& pool) {
  return std::make_shared<DepthwiseLaunch>(call, binder, pool);
}

}  // namespace onnxfuse::backend::cpu
#endif
