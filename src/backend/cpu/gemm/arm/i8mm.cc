// The microkernels for Arm's matrix instruction, which multiplies two rows by two columns.
#include "backend/cpu/gemm/microkernel.h"

#ifdef __aarch64__
#include <arm_neon.h>
#include <sys/auxv.h>

#include <array>

#include "backend/cpu/simd/routines.h"

namespace onnxfuse::backend::cpu {
namespace {

constexpr int kI8mmVectors = 4;
constexpr int kI8mmLanes = 4;
constexpr int kWordBytes = 8;

template <int kRows, int kVectors>
[[gnu::target("arch=armv8.2-a+crypto+i8mm")]] void multiply_pairs(const MicroProduct& product) {
  constexpr int kRowPairs = (kRows + 1) / 2;
  constexpr int kColumnPairs = 2 * kVectors;
  std::array<int32x4_t, kRowPairs * kColumnPairs> totals{};

  const auto* panel = reinterpret_cast<const int8_t*>(product.panel);
  const std::byte* prefetch = product.prefetch;
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    // An odd last row stands in for its own partner.
    std::array<const uint8_t*, 2 * kRowPairs> rows;
#pragma GCC unroll 6
    for (int i = 0; i < 2 * kRowPairs; ++i) {
      const std::byte* row =
          product.rows[segment * product.segment_stride + std::min(i, kRows - 1)];
      rows[i] = reinterpret_cast<const uint8_t*>(row) + product.skipped * kWordBytes;
    }
    for (int64_t k = 0; k < product.depth * kWordBytes; k += kWordBytes) {
      __builtin_prefetch(prefetch, 0, 2);
      std::array<uint8x16_t, kRowPairs> left;
#pragma GCC unroll 3
      for (int i = 0; i < kRowPairs; ++i)
        left[i] = vcombine_u8(vld1_u8(rows[2 * i] + k), vld1_u8(rows[2 * i + 1] + k));
#pragma GCC unroll 8
      for (int j = 0; j < kColumnPairs; ++j) {
        const int8x16_t right = vld1q_s8(panel + 2 * j * kWordBytes);
#pragma GCC unroll 3
        for (int i = 0; i < kRowPairs; ++i)
          totals[i * kColumnPairs + j] = vusmmlaq_s32(totals[i * kColumnPairs + j], left[i], right);
      }
      panel += product.panel_stride * kWordBytes;
      prefetch += kCacheLine;
    }
  }

#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int row = i / kVectors;
    const int32x4_t* pairs = &totals[row / 2 * kColumnPairs + i % kVectors * 2];
    const int32x4_t sums = row % 2 == 0
                               ? vcombine_s32(vget_low_s32(pairs[0]), vget_low_s32(pairs[1]))
                               : vcombine_s32(vget_high_s32(pairs[0]), vget_high_s32(pairs[1]));
    int32_t* to = reinterpret_cast<int32_t*>(product.out) + row * product.out_stride +
                  i % kVectors * kI8mmLanes;
    vst1q_s32(to, product.accumulates ? vaddq_s32(vld1q_s32(to), sums) : sums);
  }
}

}  // namespace

std::optional<Microkernels> i8mm_microkernels() {
  static constexpr auto kTable = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array<Microkernel, sizeof...(kIndex)>{
        multiply_pairs<kIndex / kI8mmVectors + 1, kIndex % kI8mmVectors + 1>...};
  }(std::make_integer_sequence<int, kMicroRows * kI8mmVectors>());
  // The C library of the oldest Linux that we support lacks its name.
  constexpr uint64_t kHasI8mm = 1 << 13;
  if ((getauxval(AT_HWCAP2) & kHasI8mm) == 0) return std::nullopt;
  return Microkernels{kMicroRows, kI8mmVectors, kI8mmLanes, kTable.data(), sizeof(int32_t)};
}

}  // namespace onnxfuse::backend::cpu
#else
namespace onnxfuse::backend::cpu {

std::optional<Microkernels> i8mm_microkernels() { return std::nullopt; }

}  // namespace onnxfuse::backend::cpu
#endif
