// Rows of bytes times 4-bit weights, as integers within each stretch of a row.
#include "backend/cpu/gemm/dequantization.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/nibbles.cc"
#include <hwy/foreach_target.h>

#include <cmath>
#include <cstring>

#include "backend/cpu/gemm/arm/sdot-inl.h"
#include "backend/cpu/gemm/coded_panel-inl.h"
#include "backend/cpu/gemm/x86/vnni-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_TARGET == HWY_NEON
namespace {

using Words = Vector<int32_t>;
using Reals = Vector<float>;

constexpr int64_t kStretch = RowBytes::kCount;
constexpr int kStretchWords = kStretch / 8;
constexpr int kTileRows = HWY_TARGET == HWY_AVX2 ? 4 : 6;
constexpr int kTileVectors = 2;
// So few rows are bound by memory, and take a panel's whole width so as to read it in order.
constexpr int kStreamingRows = 3;
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;

// A code is the same number whether or not its byte is taken to have a sign.
struct WithDots {
  static HWY_INLINE Words add(Words codes, Words bytes, Words total) {
    return add_dots(codes, bytes, total);
  }
  static HWY_INLINE Words finish(Words total) { return total; }
};

#if HWY_ARCH_X86
// A whole stretch of products of nibbles and bytes fits in pairs of 16 bits.
struct InPairs {
  static HWY_INLINE Words add(Words codes, Words bytes, Words total) {
    Words pairs;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
        : "+v"(total.raw), "=&v"(pairs.raw)
        : "v"(codes.raw), "v"(bytes.raw));
    return total;
  }

  static HWY_INLINE Words finish(Words total) {
    asm("vpmaddwd %1, %0, %0" : "+v"(total.raw) : "v"(splat(total, 0x10001).raw));
    return total;
  }
};
#endif

void quantize_row(const float* row, int64_t terms, RowBytes* out) {
  const hn::CappedTag<float, 8> d;
  const hn::CappedTag<int32_t, 8> whole;
  constexpr int64_t kStep = hn::MaxLanes(decltype(d)());
  const hn::Full128<int8_t> sixteen;
  constexpr std::array<int8_t, 16> kAsNibbles{0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
  const auto order = hn::LoadU(sixteen, kAsNibbles.data());
  for (const float* end = row + terms; row < end; row += kStretch, ++out) {
    auto largest = hn::Zero(d);
    auto poison = hn::Zero(d);  // NaN, if any element is not finite.
    for (int64_t i = 0; i < kStretch; i += kStep) {
      largest = hn::Max(largest, hn::Abs(hn::LoadU(d, row + i)));
      poison = hn::MulAdd(hn::LoadU(d, row + i), hn::Zero(d), poison);
    }
    const float scale = std::max(hn::GetLane(hn::MaxOfLanes(d, largest)) / 127, 0x1p-126F);
    auto sum = hn::Zero(whole);
    for (int64_t i = 0; i < kStretch; i += kStep) {
      const auto codes = hn::NearestInt(hn::LoadU(d, row + i) * hn::Set(d, 1 / scale));
      const hn::Rebind<int8_t, decltype(whole)> bytes;
      hn::StoreU(hn::DemoteTo(bytes, codes), bytes, out->codes.data() + i);
      sum = sum + codes;
    }
    for (int8_t* codes : {out->codes.data(), out->codes.data() + 16})
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(sixteen, codes), order), sixteen, codes);
    out->scale = scale + hn::GetLane(hn::SumOfLanes(d, poison));
    out->sum = static_cast<float>(hn::GetLane(hn::SumOfLanes(whole, sum)));
  }
}

// Adds one stretch of each row, times its codes, to `totals`.
template <typename Dots, int kRows, int kVectors>
HWY_INLINE void add_stretch(const std::array<const RowBytes*, kRows>& rows, const CodedPanel& panel,
                            const int32_t* header, const int32_t* codes,
                            std::array<std::array<Reals, kVectors>, kRows>& totals) {
  const Tag<int32_t> d;
  std::array<std::array<Words, kVectors>, kRows> dots;
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kVectors; ++i) dots[i / kVectors][i % kVectors] = hn::Zero(d);
#pragma GCC unroll 8
  for (int half = 0; half < 2 * kStretchWords; ++half) {
    std::array<Words, kVectors> nibbles;
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const int32_t* from = codes + half / 2 * panel.stride + j * kLanes<int32_t>;
      if (half % 2 == 0 && j * kLanes<int32_t> % 16 == 0) fetch_ahead_of(from);
      const Words word = hn::LoadU(d, from);
      nibbles[j] = hn::And(half % 2 == 0 ? word : hn::ShiftRight<4>(word), hn::Set(d, 0x0F0F0F0F));
    }
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      int32_t bytes = 0;
      std::memcpy(&bytes, rows[i]->codes.data() + 4 * half, sizeof bytes);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j)
        dots[i][j] = Dots::add(nibbles[j], hn::Set(d, bytes), dots[i][j]);
    }
  }
#pragma GCC unroll 4
  for (int j = 0; j < kVectors; ++j) {
    if (j * kLanes<int32_t> % 16 == 0) fetch_ahead_of(header + j * kLanes<float>);
    const Reals zero = zero_at(panel, header + j * kLanes<float>);
    const Reals scale = scale_at(header + j * kLanes<float>);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const Reals dot = hn::ConvertTo(Tag<float>(), Dots::finish(dots[i][j]));
      totals[i][j] = hn::MulAdd(hn::NegMulAdd(zero, splat(zero, rows[i]->sum), dot),
                                scale * splat(scale, rows[i]->scale), totals[i][j]);
    }
  }
}

template <typename Dots, int kRows, int kVectors>
void multiply_tile(const std::byte* const* pointers, CodedPanel panel, float* out,
                   int64_t out_stride) {
  std::array<const RowBytes*, kRows> rows;
  std::array<std::array<Reals, kVectors>, kRows> totals;
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    rows[i] = reinterpret_cast<const RowBytes*>(pointers[i]);
    totals[i].fill(hn::Zero(Tag<float>()));
  }
  const int32_t* codes = panel.words;
  for (int64_t first = 0; first < panel.terms; first += panel.coding.block) {
    const int32_t* header =
        std::exchange(codes, codes + panel.coding.header_words() * panel.stride);
    for (int64_t done = 0; done < panel.coding.block; done += kStretch) {
      add_stretch<Dots, kRows, kVectors>(rows, panel, header, codes, totals);
      codes += kStretchWords * panel.stride;
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) ++rows[i];
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kVectors; ++i) {
    hn::StoreU(totals[i / kVectors][i % kVectors], Tag<float>(),
               out + i / kVectors * out_stride + i % kVectors * kLanes<float>);
  }
}

template <typename Dots>
void multiply_rows(const std::byte* const* rows, int64_t count, const CodedPanel& panel, float* out,
                   int64_t out_stride) {
  static constexpr auto kTiles = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{multiply_tile<Dots, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  static constexpr std::array<decltype(&multiply_tile<Dots, 1, 1>), kStreamingRows> kWholePanels{
      multiply_tile<Dots, 1, kPanelVectors>, multiply_tile<Dots, 2, kPanelVectors>,
      multiply_tile<Dots, 3, kPanelVectors>};
  if (count <= kStreamingRows && panel.stride == kPanelVectors * kLanes<float>)
    return kWholePanels[count - 1](rows, panel, out, out_stride);
  for (int64_t column = 0; column < panel.stride; column += kTileVectors * kLanes<float>) {
    const int64_t vectors =
        std::min<int64_t>((panel.stride - column) / kLanes<float>, kTileVectors);
    CodedPanel part = panel;
    part.words += column;
    for (int64_t row = 0; row < count; row += kTileRows) {
      const int64_t height = std::min<int64_t>(count - row, kTileRows);
      kTiles[(height - 1) * kTileVectors + vectors - 1](
          rows + row, part, out + row * out_stride + column, out_stride);
    }
  }
}

}  // namespace

std::optional<NibbleKernel> nibble_kernel() {
  if (has_dots()) return NibbleKernel{quantize_row, multiply_rows<WithDots>};
#if HWY_ARCH_X86
  return NibbleKernel{quantize_row, multiply_rows<InPairs>};
#else
  return std::nullopt;
#endif
}
#else
std::optional<NibbleKernel> nibble_kernel() { return std::nullopt; }
#endif

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(nibble_kernel);

std::optional<NibbleKernel> find_nibble_kernel() { return HWY_DYNAMIC_DISPATCH(nibble_kernel)(); }

}  // namespace onnxfuse::backend::cpu
#endif
