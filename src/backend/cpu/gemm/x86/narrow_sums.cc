// The microkernels that multiply bytes into 16-bit sums, for panels that list their outliers.
#include "backend/cpu/gemm/microkernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/x86/narrow_sums.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/gemm/microkernel-inl.h"
#include "backend/cpu/gemm/x86/outlier_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace narrow {

// The registers hold the totals of a strip. A tile is several, for a shallow one is soon over.
constexpr int kStripRows = 4;
constexpr int kTileRows = 16;

using Totals = Vector<int32_t>;
using Pairs = Vector<int16_t>;

// The instructions are volatile, or the compiler would do all the multiplications first and run
// out of registers.

HWY_INLINE Pairs multiply_bytes(Pairs bytes, Pairs weights) {
  Pairs sums;
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(sums.raw) : "v"(bytes.raw), "vm"(weights.raw));
  return sums;
}

HWY_INLINE void add_byte_products(Pairs bytes, Pairs weights, Pairs& sums) {
  Pairs products;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
               : "+v"(sums.raw), "=&v"(products.raw)
               : "v"(bytes.raw), "vm"(weights.raw));
}

HWY_INLINE void add_pair_products(Pairs a, Pairs b, Totals& total) {
  Totals products;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
               : "+v"(total.raw), "=&v"(products.raw)
               : "v"(a.raw), "v"(b.raw));
}

// No register is left for the ones.
HWY_INLINE void add_pairs(Pairs sums, Totals& total) {
  alignas(kVectorBytes) static constexpr auto kOnes = [] {
    std::array<int16_t, kLanes<int16_t>> ones{};
    ones.fill(1);
    return ones;
  }();
  asm volatile("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0"
               : "+v"(total.raw), "+v"(sums.raw)
               : "m"(kOnes));
}

HWY_INLINE Pairs broadcast_word(const std::byte* from) {
  int32_t word;
  std::memcpy(&word, from, sizeof word);
  return hn::BitCast(Tag<int16_t>(), hn::Set(Tag<int32_t>(), word));
}

/// One or two words of depth, of a strip whose first row is at `words`.
template <int kRun, int kRows, int kVectors>
HWY_INLINE void add_run(const std::byte* words, int64_t row_bytes, const int16_t* panel,
                        Totals* totals) {
  std::array<Pairs, size_t{kRun} * kVectors> weights;
#pragma GCC unroll 8
  for (int i = 0; i < kRun * kVectors; ++i)
    weights[i] = hn::LoadU(Tag<int16_t>(), panel + i * kLanes<int16_t>);
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i, words += row_bytes) {
    std::array<Pairs, kRun> bytes;
#pragma GCC unroll 2
    for (int64_t step = 0; step < kRun; ++step) bytes[step] = broadcast_word(words + 4 * step);
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      Pairs sums = multiply_bytes(bytes[0], weights[j]);
      if constexpr (kRun == 2) add_byte_products(bytes[1], weights[kVectors + j], sums);
      add_pairs(sums, totals[i * kVectors + j]);
    }
  }
}

/// Likewise, but a step at a time, for the registers would not hold all its weights.
template <int kRows, int kVectors>
HWY_INLINE void add_longest_run(const std::byte* words, int64_t row_bytes, const int16_t* panel,
                                Totals* totals) {
  std::array<Pairs, size_t{kRows} * kVectors> sums;
#pragma GCC unroll 4
  for (int step = 0; step < kLongestRun; ++step, words += 4, panel += kVectors * kLanes<int16_t>) {
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      const Pairs bytes = broadcast_word(words + i * row_bytes);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        const Pairs weights = hn::LoadU(Tag<int16_t>(), panel + j * kLanes<int16_t>);
        if (step == 0) sums[i * kVectors + j] = multiply_bytes(bytes, weights);
        if (step > 0) add_byte_products(bytes, weights, sums[i * kVectors + j]);
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kVectors; ++i) add_pairs(sums[i], totals[i]);
}

/// One step, for a panel with too many large weights: its even bytes, and then its odd ones.
template <int kRows, int kVectors>
HWY_INLINE void add_widened(const std::byte* words, int64_t row_bytes, const int16_t* panel,
                            Totals* totals) {
  const Tag<int16_t> d;
  std::array<Pairs, kVectors> even;
  std::array<Pairs, kVectors> odd;
#pragma GCC unroll 4
  for (int j = 0; j < kVectors; ++j, panel += kLanes<int16_t>) {
    even[j] = hn::ShiftRight<8>(hn::ShiftLeft<8>(hn::LoadU(d, panel)));
    odd[j] = hn::ShiftRight<8>(hn::LoadU(d, panel));
  }
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i, words += row_bytes) {
    const Pairs bytes = broadcast_word(words);
    const Pairs high = hn::BitCast(d, hn::ShiftRight<8>(hn::BitCast(Tag<uint16_t>(), bytes)));
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) add_pair_products(odd[j], high, totals[i * kVectors + j]);
    const Pairs low = hn::And(bytes, hn::Set(d, 0xFF));
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) add_pair_products(even[j], low, totals[i * kVectors + j]);
  }
}

template <int kRun, int kRows, int kVectors>
HWY_NOINLINE void multiply_strips(const MicroProduct& product, int64_t row, int64_t strips) {
  constexpr int64_t kSteps = std::max(kRun, 1);
  constexpr int64_t kColumns = kVectors * kLanes<int32_t>;
  const Tag<int32_t> d;
  const hn::Rebind<int16_t, Tag<int32_t>> half;
  const int64_t row_bytes = product.row_bytes;
  const int64_t out_stride = product.out_stride;
  // Whole strips share out the lines to fetch.
  constexpr int kFetches = kRows < kStripRows ? kSteps : 1;
  const int64_t fetch_stride = kSteps * kCacheLine / kFetches / strips;
  const std::byte* prefetch = product.prefetch;
  for (; strips > 0; --strips, row += kRows) {
    int32_t* const out = reinterpret_cast<int32_t*>(product.out) + row * out_stride;
    const auto place = [&](int i) {
      return out + i / kVectors * out_stride + i % kVectors * kLanes<int32_t>;
    };
    std::array<Totals, size_t{kRows} * kVectors> totals;
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int16_t* const sums = product.outlier_sums;
      totals[i] = product.accumulates ? hn::LoadU(d, place(i))
                  : sums == nullptr
                      ? hn::Zero(d)
                      : hn::ShiftLeft<kOutlierShift>(hn::PromoteTo(
                            d, hn::LoadU(half, sums + row * kColumns + i * kLanes<int32_t>)));
    }
    const auto* panel = reinterpret_cast<const int16_t*>(product.panel);
    const std::byte* words = product.rows[row] + 4 * product.skipped;
    for (const std::byte* end = words + 4 * product.depth; words < end; words += 4 * kSteps) {
#pragma GCC unroll 4
      for (int i = 0; i < kFetches; ++i, prefetch += fetch_stride)
        __builtin_prefetch(prefetch, 0, 2);
      if constexpr (kRun == 0) {
        add_widened<kRows, kVectors>(words, row_bytes, panel, totals.data());
      } else if constexpr (kRun == kLongestRun) {
        add_longest_run<kRows, kVectors>(words, row_bytes, panel, totals.data());
      } else {
        add_run<kRun, kRows, kVectors>(words, row_bytes, panel, totals.data());
      }
      panel += 2 * kSteps * kColumns;
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) hn::StoreU(totals[i], d, place(i));
  }
}

template <int kRows, int kVectors>
void multiply(const MicroProduct& product) {
  const auto with_run = [&]<int kRun>() {
    constexpr int kRest = kRows % kStripRows;
    if constexpr (kRows >= kStripRows)
      multiply_strips<kRun, kStripRows, kVectors>(product, 0, kRows / kStripRows);
    if constexpr (kRest > 0) multiply_strips<kRun, kRest, kVectors>(product, kRows - kRest, 1);
  };
  if (product.run == kLongestRun) return with_run.template operator()<kLongestRun>();
  if (product.run == 2) return with_run.template operator()<2>();
  if (product.run == 1) return with_run.template operator()<1>();
  with_run.template operator()<0>();
}

// With the longest vectors that a segment fills. Its last overlaps the one before it.
template <int64_t kCount = 32>
void copy_words(Rows rows, int64_t words, std::byte* to, int64_t row_bytes) {
  const int64_t bytes = 4 * words;
  if constexpr (kCount > 4) {
    if (bytes < kCount) return copy_words<kCount / 2>(rows, words, to, row_bytes);
  }
  for (int64_t row = 0; row < rows.count; ++row, to += row_bytes) {
    for (int64_t segment = 0; segment < rows.segments; ++segment) {
      const std::byte* from = rows.pointers[segment * rows.count + row];
      for (int64_t next = 0; next < bytes; next += kCount) {
        const int64_t i = std::min(next, bytes - kCount);
        const hn::CappedTag<uint8_t, kCount> d;
        hn::StoreU(hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + i)), d,
                   reinterpret_cast<uint8_t*>(to + segment * bytes + i));
      }
    }
  }
}

}  // namespace narrow

std::optional<Microkernels> find_narrow_sums() {
  static constexpr auto kTable = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array<Microkernel, sizeof...(kIndex)>{
        narrow::multiply<kIndex / kMostVectors + 1, kIndex % kMostVectors + 1>...};
  }(std::make_integer_sequence<int, narrow::kTileRows * kMostVectors>());
  return Microkernels{.rows = narrow::kTileRows,
                      .vectors = kMostVectors,
                      .lanes = kLanes<int32_t>,
                      .table = kTable.data(),
                      .total_bytes = sizeof(int32_t),
                      .copy_rows = narrow::copy_words<>,
                      .depth_unit = kLongestRun,
                      .most_depth = std::numeric_limits<int32_t>::max(),
                      .outliers = OutlierRoutines{transpose_rows, separate_outliers}};
}
#else
std::optional<Microkernels> find_narrow_sums() { return std::nullopt; }
#endif

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_narrow_sums);

std::optional<Microkernels> narrow_sum_microkernels() {
  return HWY_DYNAMIC_DISPATCH(find_narrow_sums)();
}

}  // namespace onnxfuse::backend::cpu
#endif
