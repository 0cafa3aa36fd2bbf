// Reading a panel of quantised weights. Highway includes this once for each instruction set, hence
// the toggling guard.
#if defined(ONNXFUSE_CODED_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_CODED_PANEL_INL_H
#undef ONNXFUSE_CODED_PANEL_INL_H
#else
#define ONNXFUSE_CODED_PANEL_INL_H
#endif

#include "backend/cpu/gemm/dequantization.h"
#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

/// These two take a column of a block's first word.
HWY_INLINE Vector<float> scale_at(const int32_t* header) {
  return bits_as<float>(hn::LoadU(Tag<int32_t>(), header));
}

HWY_INLINE Vector<float> zero_at(const CodedPanel& panel, const int32_t* header) {
  return panel.coding.common_zero == Coding::kOwnZeros
             ? scale_at(header + panel.stride)
             : hn::Set(Tag<float>(), static_cast<float>(panel.coding.common_zero));
}

/// Panels lie one after another, and the processor's own prefetching stops at each page.
HWY_INLINE void fetch_ahead_of(const int32_t* words) { __builtin_prefetch(words + 512); }

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
