// Rows times the outliers of a panel. The rows are transposed, so that an outlier takes one load
// for a vector of them.
#if defined(ONNXFUSE_OUTLIER_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_OUTLIER_SUMS_INL_H
#undef ONNXFUSE_OUTLIER_SUMS_INL_H
#else
#define ONNXFUSE_OUTLIER_SUMS_INL_H
#endif

#include "backend/cpu/gemm/microkernel.h"
#include "backend/cpu/simd/simd_tile-inl.h"

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

inline constexpr int64_t kRowUnit = OutlierRoutines::kRowUnit;

/// Transposes the squares that the vectors' lower halves make, and those of their upper halves.
template <typename D, size_t kSide>
HWY_INLINE void transpose_halves(D d, std::array<hn::Vec<D>, kSide>& vectors) {
#pragma GCC unroll 4
  for (size_t done = 1; done < kSide; done *= 2) {
    const auto before = vectors;
#pragma GCC unroll 8
    for (size_t i = 0; i < kSide / 2; ++i) {
      vectors[2 * i] = hn::InterleaveLower(d, before[i], before[i + kSide / 2]);
      vectors[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kSide / 2]);
    }
  }
}

inline void transpose_rows(const std::byte* rows, int64_t count, int64_t row_bytes, std::byte* to) {
  constexpr int kSide = kRowUnit / 2;
  const hn::FixedTag<uint8_t, kRowUnit> d;
  const hn::Half<decltype(d)> half;
  for (int64_t first = 0; first < count; first += kRowUnit) {
    for (int64_t place = 0; place < row_bytes; place += kSide) {
      const auto* from = reinterpret_cast<const uint8_t*>(rows + first * row_bytes + place);
      std::array<hn::Vec<decltype(d)>, kSide> squares;
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i, from += row_bytes)
        squares[i] = hn::Combine(d, hn::Load(half, from + kSide * row_bytes), hn::Load(half, from));
      transpose_halves(d, squares);
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i)
        hn::Store(squares[i], d, reinterpret_cast<uint8_t*>(to + (place + i) * count + first));
    }
  }
}

// A lane holds the bytes of two rows. Summed whole, and again for its upper byte, it gives both.
template <int kUnits>
void sum_outliers_of_units(const Outliers outliers, const std::byte* transposed, int64_t stride,
                           int16_t* sums, std::byte* words) {
  constexpr int kSide = 8;
  const hn::FixedTag<uint16_t, kRowUnit / 2> d;
  const hn::Half<decltype(d)> half;
  using Lanes = hn::Vec<decltype(d)>;
  const int64_t columns = outliers.columns();
  for (int64_t first = 0; first < columns; first += kSide) {
    std::array<std::array<Lanes, kSide>, size_t{2} * kUnits> squares;
    for (int column = 0; column < kSide; ++column) {
      std::array<Lanes, kUnits> whole{};
      std::array<Lanes, kUnits> odd{};
      const auto add = [&](uint16_t place, bool is_positive) HWY_ATTR
          __attribute__((always_inline)) {
            if (words != nullptr)
              outliers.take_out(words, first + column, place, is_positive ? 1 : -1);
            const auto* from = reinterpret_cast<const uint16_t*>(transposed + place * stride);
#pragma GCC unroll 5
            for (int i = 0; i < kUnits; ++i) {
              const Lanes bytes = hn::Load(d, from + i * kRowUnit / 2);
              const Lanes upper = hn::ShiftRight<8>(bytes);
              whole[i] = is_positive ? whole[i] + bytes : whole[i] - bytes;
              odd[i] = is_positive ? odd[i] + upper : odd[i] - upper;
            }
          };
      for (const uint16_t place : outliers.positive(first + column)) add(place, true);
      for (const uint16_t place : outliers.negative(first + column)) add(place, false);
#pragma GCC unroll 5
      for (int i = 0; i < kUnits; ++i) {
        squares[2 * i][column] = whole[i] - hn::ShiftLeft<8>(odd[i]);
        squares[2 * i + 1][column] = odd[i];
      }
    }
    for (int i = 0; i < 2 * kUnits; ++i) {
      auto square = squares[i];
      transpose_halves(d, square);
      auto* to = reinterpret_cast<uint16_t*>(sums + (i / 2 * kRowUnit + i % 2) * columns + first);
#pragma GCC unroll 8
      for (int row = 0; row < kSide; ++row, to += 2 * columns) {
        hn::Store(hn::LowerHalf(half, square[row]), half, to);
        hn::Store(hn::UpperHalf(half, square[row]), half, to + kRowUnit / 2 * columns);
      }
    }
  }
}

inline void separate_outliers(const Outliers& outliers, const std::byte* transposed, int64_t count,
                              int16_t* sums, std::byte* words) {
  outliers.copy_words(words);
  static constexpr std::array kByUnits{sum_outliers_of_units<1>, sum_outliers_of_units<2>,
                                       sum_outliers_of_units<3>, sum_outliers_of_units<4>,
                                       sum_outliers_of_units<5>};
  constexpr int64_t kMostRows = std::ssize(kByUnits) * kRowUnit;
  for (int64_t first = 0; first < count; first += kMostRows) {
    kByUnits[std::min(kMostRows, count - first) / kRowUnit - 1](outliers, transposed + first, count,
                                                                sums + first * outliers.columns(),
                                                                std::exchange(words, nullptr));
  }
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
