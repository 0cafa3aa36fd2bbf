// A simple epilogue on totals that are still in registers. Highway includes this once for each
// instruction set, hence the toggling guard.
#if defined(ONNXFUSE_FINISHING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_FINISHING_INL_H
#undef ONNXFUSE_FINISHING_INL_H
#else
#define ONNXFUSE_FINISHING_INL_H
#endif

#include "backend/cpu/gemm/finishing.h"
#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

/// The totals are `kRows` rows of `kVectors`, from (`row`, `column`) on.
template <int kRows, int kVectors, typename D>
HWY_INLINE void finish_totals(D d, hn::Vec<D>* totals, const Finishing& finishing, int64_t row,
                              int64_t column) {
  constexpr int kTotals = kRows * kVectors;
  constexpr int64_t kCount = hn::MaxLanes(D());
  const auto [activation, bias, residual, result, stride] = finishing;
  const int64_t corner = row * stride + column;
  if (bias != nullptr) {
#pragma GCC unroll 24
    for (int i = 0; i < kTotals; ++i)
      totals[i] += hn::LoadU(d, bias + column + i % kVectors * kCount);
  }
  if (residual != nullptr) {
#pragma GCC unroll 24
    for (int i = 0; i < kTotals; ++i)
      totals[i] += hn::LoadU(d, residual + corner + i / kVectors * stride + i % kVectors * kCount);
  }
  if (activation == Finishing::Activation::Relu) {
    // On x86, a maximum passes on a NaN in its second operand.
#pragma GCC unroll 24
    for (int i = 0; i < kTotals; ++i)
      totals[i] =
          HWY_ARCH_X86 != 0 ? hn::Max(hn::Zero(d), totals[i]) : maximum(totals[i], hn::Zero(d));
  } else if (activation == Finishing::Activation::HardSwish) {
#pragma GCC unroll 24
    for (int i = 0; i < kTotals; ++i) {
      // If a total is NaN so is the product, whatever the gate.
      const auto line = hn::MulAdd(totals[i], hn::Set(d, 1.0F / 6), hn::Set(d, 0.5F));
      totals[i] *= hn::Min(hn::Max(line, hn::Zero(d)), hn::Set(d, 1));
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kTotals; ++i)
    hn::StoreU(totals[i], d, result + corner + i / kVectors * stride + i % kVectors * kCount);
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
