// The loop of every microkernel that keeps its tile in vector registers. Highway includes this once
// for each instruction set, hence the toggling guard.
#if defined(ONNXFUSE_MICROKERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_MICROKERNEL_INL_H
#undef ONNXFUSE_MICROKERNEL_INL_H
#else
#define ONNXFUSE_MICROKERNEL_INL_H
#endif

#include <cstring>
#include "backend/cpu/gemm/finishing-inl.h"
#include "backend/cpu/gemm/microkernel.h"
#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

inline constexpr int kMostVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 != 0 ? 4 : 2;

/// An `Arithmetic` has the types in which a panel is `Stored` and of a `Total`, `read` for a vector
/// of a panel, and `add_product`.
template <typename Arithmetic, int kRows, int kVectors>
void multiply(const MicroProduct& product) {
  using Stored = typename Arithmetic::Stored;
  using T = typename Arithmetic::Total;
  const Tag<T> d;
  // A small tile takes several steps of depth side by side, or it would wait for each addition.
  constexpr int kTile = kRows * kVectors;
  constexpr int kWays = kTile <= 2 ? 4 : kTile <= 4 ? 2 : 1;
  std::array<Vector<T>, static_cast<size_t>(kWays) * kTile> totals;
#pragma GCC unroll 24
  for (int i = 0; i < kWays * kTile; ++i) totals[i] = hn::Zero(d);

  const auto* panel = reinterpret_cast<const Stored*>(product.panel);
  const bool is_idle = kRows == 1 && product.prefetch == nullptr;
  const std::byte* prefetch = is_idle ? product.panel : product.prefetch;
  const int64_t depth = product.depth;
  const int64_t panel_stride = product.panel_stride;
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    std::array<const std::byte*, kRows> rows;
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      rows[i] = product.rows[segment * product.segment_stride + i] + product.skipped * sizeof(T);
    }
    const auto step = [&](const Stored* line, int64_t k, int way) HWY_ATTR
        __attribute__((always_inline)) {
          __builtin_prefetch(prefetch, 0, 2);
          std::array<Vector<T>, kVectors> columns;
#pragma GCC unroll 4
          for (int j = 0; j < kVectors; ++j) columns[j] = Arithmetic::read(line + j * kLanes<T>);
#pragma GCC unroll 6
          for (int i = 0; i < kRows; ++i) {
            T element;  // A word of bytes may lie anywhere.
            std::memcpy(&element, rows[i] + k * sizeof(T), sizeof element);
            const Vector<T> factor = hn::Set(d, element);
#pragma GCC unroll 4
            for (int j = 0; j < kVectors; ++j) {
              Vector<T>& total = totals[way * kTile + i * kVectors + j];
              total = Arithmetic::add_product(factor, columns[j], total);
            }
          }
          prefetch += is_idle ? 0 : kCacheLine;
        };
    // One row waits for memory, which the processor fetches fastest by itself from two places.
    const int64_t half = kWays > 1 ? depth / kWays * (kWays / 2) : 0;
    const int64_t half_stride = half * panel_stride;
    for (int64_t k = 0; k < half; k += kWays / 2) {
#pragma GCC unroll 2
      for (int way = 0; way < kWays / 2; ++way, panel += panel_stride) {
        step(panel, k + way, 2 * way);
        step(panel + half_stride, half + k + way, 2 * way + 1);
      }
    }
    panel += half_stride;
    for (int64_t k = 2 * half; k < depth; ++k, panel += panel_stride) step(panel, k, 0);
  }
#pragma GCC unroll 8
  for (int i = kTile; i < kWays * kTile; ++i) totals[i % kTile] += totals[i];

  if constexpr (std::is_same_v<T, float>) {
    if (product.finishing != nullptr)
      return finish_totals<kRows, kVectors>(d, totals.data(), *product.finishing, product.row,
                                            product.column);
  }
  auto* const out = reinterpret_cast<T*>(product.out);
  const int64_t out_stride = product.out_stride;
  const bool accumulates = product.accumulates;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    T* to = out + i / kVectors * out_stride + i % kVectors * kLanes<T>;
    hn::StoreU(accumulates ? hn::LoadU(d, to) + totals[i] : totals[i], d, to);
  }
}

template <typename Arithmetic>
Microkernels make_microkernels() {
  static constexpr auto kTable = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array<Microkernel, sizeof...(kIndex)>{
        multiply<Arithmetic, kIndex / kMostVectors + 1, kIndex % kMostVectors + 1>...};
  }(std::make_integer_sequence<int, kMicroRows * kMostVectors>());
  using Total = typename Arithmetic::Total;
  return {.rows = kMicroRows,
          .vectors = kMostVectors,
          .lanes = kLanes<Total>,
          .table = kTable.data(),
          .total_bytes = sizeof(Total),
          .has_float_totals = std::is_same_v<Total, float>};
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
