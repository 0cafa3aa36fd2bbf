#include "backend/cpu/gemm/finishing.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/finishing.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/gemm/finishing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

template <int kRows, int kVectors, typename D>
HWY_INLINE void finish_piece(D d, const Finishing& finishing, const float* products, int64_t stride,
                             int64_t row, int64_t column) {
  constexpr int64_t kCount = hn::MaxLanes(D());
  constexpr int64_t kRowsAhead = 18;
  std::array<hn::Vec<D>, size_t{kRows} * kVectors> totals;
#pragma GCC unroll 8
  for (int i = 0; i < kRows * kVectors; ++i)
    totals[i] =
        hn::LoadU(d, products + (row + i / kVectors) * stride + column + i % kVectors * kCount);
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
    const int64_t ahead = (row + kRowsAhead + i) * finishing.stride + column;
    __builtin_prefetch(finishing.result + ahead, 1);
    if (finishing.residual != nullptr) __builtin_prefetch(finishing.residual + ahead);
  }
  finish_totals<kRows, kVectors>(d, totals.data(), finishing, row, column);
}

// With the widest pieces that a row fills. Its last overlaps the one before it.
template <int kVectors, int64_t kCount>
void finish_rows(const Finishing& shared, const float* products, int64_t stride, int64_t rows,
                 int64_t columns) {
  constexpr int64_t kWidth = kVectors * kCount;
  if constexpr (kWidth > 1) {
    if (columns < kWidth)
      return finish_rows<1, kWidth == 4 ? 1 : kWidth / 2>(shared, products, stride, rows, columns);
  }
  const hn::CappedTag<float, kCount> d;
  const Finishing finishing = shared;  // The compiler would reload the other after every store.
  for (int64_t row = 0; row < rows; row += 3) {
    for (int64_t next = 0; next < columns; next += kWidth) {
      const int64_t column = std::min(next, columns - kWidth);
      if (row + 3 <= rows) {
        finish_piece<3, kVectors>(d, finishing, products, stride, row, column);
        continue;
      }
      for (int64_t i = row; i < rows; ++i)
        finish_piece<1, kVectors>(d, finishing, products, stride, i, column);
    }
  }
}

}  // namespace

void finish_block(const Finishing& finishing, const float* products, int64_t stride, int64_t rows,
                  int64_t columns) {
  constexpr int kVectors = kLanes<float> < 16 ? 2 : 1;
  finish_rows<kVectors, kLanes<float>>(finishing, products, stride, rows, columns);
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(finish_block);

void Finishing::run(const float* products, int64_t products_stride, int64_t rows,
                    int64_t columns) const {
  HWY_DYNAMIC_DISPATCH(finish_block)(*this, products, products_stride, rows, columns);
}

}  // namespace onnxfuse::backend::cpu
#endif
