#include "backend/cpu/gemm/dequantization.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/dequantization.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

template <int kBits>
void expand(Coding coding, const int32_t* panel, int64_t stride, int64_t first, int64_t count,
            float* out) {
  constexpr int kFields = 32 / kBits;
  const Tag<int32_t> words;
  const Tag<float> d;
  for (int64_t row = first; row < first + count; row += kFields, out += kFields * stride) {
    const int32_t* header = panel + row / coding.block * coding.block_words() * stride;
    const int32_t* codes = header + (2 + row % coding.block / kFields) * stride;
    for (int64_t column = 0; column < stride; column += kLanes<float>) {
      const auto scale = hn::BitCast(d, hn::LoadU(words, header + column));
      const auto zero = hn::BitCast(d, hn::LoadU(words, header + stride + column));
      auto word = hn::LoadU(words, codes + column);
      __builtin_prefetch(codes + column + 16 * stride);
#pragma GCC unroll 16
      for (int field = 0; field < kFields; ++field, word = hn::ShiftRight<kBits>(word)) {
        const auto code = hn::ConvertTo(d, hn::And(word, hn::Set(words, (1 << kBits) - 1)));
        hn::Store((code - zero) * scale, d, out + field * stride + column);
      }
    }
  }
}

}  // namespace

void expand_rows(Coding coding, const int32_t* panel, int64_t stride, int64_t first, int64_t count,
                 float* out) {
  const auto routine = coding.bits == 2 ? expand<2> : coding.bits == 4 ? expand<4> : expand<8>;
  routine(coding, panel, stride, first, count, out);
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(expand_rows);

void dequantize(Coding coding, const std::byte* panel, int64_t stride, int64_t first, int64_t count,
                float* out) {
  HWY_DYNAMIC_DISPATCH(expand_rows)(coding, reinterpret_cast<const int32_t*>(panel), stride, first,
                                    count, out);
}

}  // namespace onnxfuse::backend::cpu
#endif
