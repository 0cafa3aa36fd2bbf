#include "backend/cpu/gemm/dequantization.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/dequantization.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/gemm/coded_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr Tag<int32_t> kWordTag;
constexpr Tag<float> kRealTag;

HWY_INLINE Vector<float> level_of(const int32_t* levels, Vector<int32_t> code) {
  constexpr int kCount = kLanes<float>;
  if constexpr (kCount < 8) {
    return bits_as<float>(hn::GatherIndex(kWordTag, levels, code));
  } else {
    const auto lanes = hn::IndicesFromVec(kWordTag, hn::And(code, splat(code, kCount - 1)));
    const auto low = hn::TableLookupLanes(hn::LoadU(kWordTag, levels), lanes);
    if constexpr (kCount > 8) return bits_as<float>(low);
    const auto high = hn::TableLookupLanes(hn::LoadU(kWordTag, levels + 16 - kCount), lanes);
    return bits_as<float>(hn::IfThenElse(hn::Gt(code, splat(code, 7)), high, low));
  }
}

template <int kBits, bool kHasLevels = false>
void expand(const CodedPanel& panel, int64_t first, int64_t count, float* out) {
  constexpr int kFields = 32 / kBits;
  const auto [coding, words, stride, terms] = panel;
  for (int64_t row = first; row < first + count; row += kFields, out += kFields * stride) {
    const int32_t* header = words + row / coding.block * coding.block_words() * stride;
    const int32_t* codes = header + (coding.header_words() + row % coding.block / kFields) * stride;
    for (int64_t column = 0; column < stride; column += kLanes<float>) {
      const auto scale = scale_at(header + column);
      const auto zero = zero_at(panel, header + column);
      auto word = hn::LoadU(kWordTag, codes + column);
      fetch_ahead_of(codes + column);
#pragma GCC unroll 16
      for (int field = 0; field < kFields; ++field, word = hn::ShiftRight<kBits>(word)) {
        const auto code = hn::And(word, splat(word, (1 << kBits) - 1));
        const auto level = kHasLevels ? level_of(coding.levels->data(), code)
                                      : hn::ConvertTo(kRealTag, code) - zero;
        hn::Store(level * scale, kRealTag, out + field * stride + column);
      }
    }
  }
}

// Fields are masked where they lie, which saves a shift for each. Those at the same place in either
// half of a word have a total of their own, which is scaled down at the end of the block.
template <int kBits>
HWY_INLINE Vector<float> multiply_block(const float* row, const CodedPanel& panel,
                                        const int32_t* header) {
  constexpr int kPlaces = 16 / kBits;
  std::array<Vector<float>, kPlaces> totals;
  std::array<Vector<float>, kPlaces> zeros;
#pragma GCC unroll 8
  for (int place = 0; place < kPlaces; ++place) {
    totals[place] = hn::Zero(kRealTag);
    zeros[place] = zero_at(panel, header) * hn::Set(kRealTag, 1 << kBits * place);
  }
  const int32_t* codes = header + panel.coding.header_words() * panel.stride;
  for (const float* end = row + panel.coding.block; row < end;
       row += 2 * kPlaces, codes += panel.stride) {
    const auto word = hn::LoadU(kWordTag, codes);
    fetch_ahead_of(codes);
#pragma GCC unroll 16
    for (int field = 0; field < 2 * kPlaces; ++field) {
      const int place = field % kPlaces;
      const auto half = field < kPlaces ? word : hn::ShiftRight<16>(word);
      const auto code = hn::And(half, splat(word, ((1 << kBits) - 1) << kBits * place));
      totals[place] = hn::MulAdd(hn::ConvertTo(kRealTag, code) - zeros[place],
                                 hn::Set(kRealTag, row[field]), totals[place]);
    }
  }
#pragma GCC unroll 8
  for (int place = kPlaces - 1; place > 0; --place)
    totals[place - 1] =
        hn::MulAdd(totals[place], hn::Set(kRealTag, 1.0F / (1 << kBits)), totals[place - 1]);
  return totals[0];
}

HWY_INLINE Vector<float> multiply_levels(const float* row, const CodedPanel& panel,
                                         const int32_t* header) {
  auto totals = repeated<4>(hn::Zero(kRealTag));
  const int32_t* codes = header + panel.stride;
  for (const float* end = row + panel.coding.block; row < end; row += 8, codes += panel.stride) {
    auto word = hn::LoadU(kWordTag, codes);
    fetch_ahead_of(codes);
#pragma GCC unroll 8
    for (int field = 0; field < 8; ++field, word = hn::ShiftRight<4>(word)) {
      totals[field % 4] =
          hn::MulAdd(level_of(panel.coding.levels->data(), hn::And(word, splat(word, 15))),
                     hn::Set(kRealTag, row[field]), totals[field % 4]);
    }
  }
  return (totals[0] + totals[1]) + (totals[2] + totals[3]);
}

template <auto kMultiplyBlock>
void multiply_codes(const float* row, const CodedPanel& panel, float* out) {
  const CodedPanel own = panel;  // Which no store can change.
  std::fill_n(out, own.stride, 0);
  const int32_t* header = own.words;
  for (int64_t first = 0; first < own.terms; first += own.coding.block) {
    for (int64_t column = 0; column < own.stride; column += kLanes<float>) {
      const auto total = kMultiplyBlock(row + first, own, header + column);
      hn::StoreU(hn::MulAdd(total, scale_at(header + column), hn::LoadU(kRealTag, out + column)),
                 kRealTag, out + column);
    }
    header += own.coding.block_words() * own.stride;
  }
}

}  // namespace

void expand_rows(const CodedPanel& panel, int64_t first, int64_t count, float* out) {
  const int bits = panel.coding.bits;
  (panel.coding.levels ? expand<4, true>
   : bits == 2         ? expand<2>
   : bits == 4         ? expand<4>
                       : expand<8>)(panel, first, count, out);
}

void multiply_one_row(const float* row, const CodedPanel& panel, float* out) {
  const int bits = panel.coding.bits;
  (panel.coding.levels ? multiply_codes<multiply_levels>
   : bits == 2         ? multiply_codes<multiply_block<2>>
   : bits == 4         ? multiply_codes<multiply_block<4>>
                       : multiply_codes<multiply_block<8>>)(row, panel, out);
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(expand_rows);
HWY_EXPORT(multiply_one_row);

void dequantize(const CodedPanel& panel, int64_t first, int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(expand_rows)(panel, first, count, out);
}

void multiply_row(const float* row, const CodedPanel& panel, float* out) {
  HWY_DYNAMIC_DISPATCH(multiply_one_row)(row, panel, out);
}

}  // namespace onnxfuse::backend::cpu
#endif
