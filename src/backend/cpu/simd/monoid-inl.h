// What reductions and searches share: how elements combine, and the ways through a tile.
#if defined(ONNXFUSE_MONOID_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_MONOID_INL_H
#undef ONNXFUSE_MONOID_INL_H
#else
#define ONNXFUSE_MONOID_INL_H
#endif

#include <cstring>
#include <limits>

#include "backend/cpu/simd/simd_tile-inl.h"
#include "core/util.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

using ir::Op;

// Independent accumulators, enough to hide the latency of an addition.
inline constexpr int64_t kWays = 4;

// The error of a running sum grows with its terms, of which narrow vectors would give it more.
inline constexpr int64_t kMostTerms = 256;

/// How elements of type `S` are reduced by `kOp`. With `kSkipsNan`, a maximum ignores NaN.
template <Op kOp, typename S, bool kSquares = false, bool kSkipsNan = false>
struct Monoid {
  using Stored = S;
  using T = std::conditional_t<sizeof(S) == 1, int32_t, Wide<S>>;
  using V = Vector<T>;
  static constexpr int64_t kCount = kLanes<T>;
  static constexpr int64_t kBytes = sizeof(S);
  static constexpr bool kIsMax = kOp == Op::Max;
  static constexpr bool kPassesNan =
      (kOp == Op::Max || kOp == Op::Min) && std::is_floating_point_v<T> && !kSkipsNan;

  static HWY_INLINE V identity() {
    using Limits = std::numeric_limits<T>;
    constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
    return hn::Set(Tag<T>(), kOp == Op::Add   ? 0
                             : kOp == Op::Mul ? 1
                             : kOp == Op::Max ? kLowest
                                              : kHighest);
  }

  static HWY_INLINE V read(const S* from) {
    if constexpr (sizeof(S) == 1) {
      return hn::PromoteTo(Tag<T>(), hn::LoadU(hn::Rebind<S, Tag<T>>(), from));
    } else {
      const V v = load(Tag<T>(), from);
      return kSquares ? v * v : v;
    }
  }

  static HWY_INLINE auto improves(V best, V v) { return kOp == Op::Max ? v > best : v < best; }

  static HWY_INLINE V merge_numbers(V total, V v) {
    return kOp == Op::Max ? hn::Max(v, total) : hn::Min(v, total);
  }

  static HWY_INLINE V merge(V total, V v) {
    if constexpr (kOp == Op::Add) return total + v;
    if constexpr (kOp == Op::Mul) return total * v;
    // The instructions of x86 give their second operand if either is NaN.
    if constexpr (kSkipsNan && HWY_ARCH_X86 != 0) return merge_numbers(total, v);
    if constexpr (kSkipsNan) return hn::IfThenElse(improves(total, v), v, total);
    return kOp == Op::Max ? maximum(v, total) : minimum(v, total);
  }

  static HWY_INLINE V start(V v) { return kSkipsNan ? merge(identity(), v) : v; }

  template <int64_t kVectors>
  static HWY_INLINE void prefetch(const void* first) {
#pragma GCC unroll 4
    for (int64_t at = 0; at < kVectors * kCount * kBytes; at += kCacheLine)
      __builtin_prefetch(static_cast<const std::byte*>(first) + at, 0, 2);
  }

  /// Of `kWays` vectors at a time. It prefetches `ahead` elements further on.
  template <bool kIsCareful = false>
  static HWY_INLINE V sweep_block(const S* from, int64_t count, int64_t ahead) {
    // An extreme that passes NaN on takes three instructions. A sum of the elements, on adders that
    // would be idle, shows whether there may be any.
    constexpr bool kProbes = kPassesNan && !kIsCareful;
    auto totals = repeated<kWays>(identity());
    auto probes = repeated<kWays>(hn::Zero(Tag<T>()));
    for (int64_t i = 0; i < count; i += kWays * kCount) {
      if (ahead != 0) prefetch<kWays>(from + i + ahead);
#pragma GCC unroll 4
      for (int64_t way = 0; way < kWays; ++way) {
        const V v = read(from + i + way * kCount);
        totals[way] = kProbes ? merge_numbers(totals[way], v) : merge(totals[way], v);
        if constexpr (kProbes) probes[way] += v;
      }
    }
    if constexpr (kProbes) {
      if (!hn::AllFalse(Tag<T>(), hn::IsNaN(probes[0] + probes[1] + (probes[2] + probes[3]))))
        return sweep_block<true>(from, count, ahead);
      return merge_numbers(merge_numbers(totals[0], totals[1]),
                           merge_numbers(totals[2], totals[3]));
    }
    return merge(merge(totals[0], totals[1]), merge(totals[2], totals[3]));
  }

  /// Each lane holds the total of a part of the row.
  static HWY_INLINE V sweep(const S* row, int64_t count, int64_t ahead) {
    const Tag<T> d;
    if (count <= kCount) return hn::IfThenElse(hn::FirstN(d, count), start(read(row)), identity());
    const auto block_at = [&](int64_t first) {
      return std::min((count - first) / (kWays * kCount), kMostTerms) * kWays * kCount;
    };
    int64_t i = count < 2 * kWays * kCount ? kCount : block_at(0);
    V total = i == kCount ? start(read(row)) : sweep_block(row, i, ahead);
    for (; i > kCount && block_at(i) > 0; i += block_at(i))
      total = merge(sweep_block(row + i, block_at(i), ahead), total);
    for (; i + kCount <= count; i += kCount) total = merge(total, read(row + i));
    if (i == count) return total;
    const auto is_seen = hn::FirstN(d, kCount - (count - i));
    return merge(total, hn::IfThenElse(is_seen, identity(), read(row + count - kCount)));
  }

  /// Halves the parts of each total: those of `a` go to the lower lanes, and of `b` to the upper.
  static HWY_INLINE V pair_up(V a, V b) {
    return merge(hn::ConcatEven(Tag<T>(), b, a), hn::ConcatOdd(Tag<T>(), b, a));
  }
};

template <typename M>
HWY_INLINE bool is_dense(const Reduction& tile) {
  return tile.in.row_bytes == tile.columns * M::kBytes;
}

/// How many elements on a row prefetches, for the processor does not look past a gap, nor far
/// enough where rows take many instructions.
template <typename M>
HWY_INLINE int64_t distance_ahead(const Reduction& tile) {
  constexpr int64_t kDistance = 4096 / M::kBytes;
  if (tile.next == tile.in.data) return 0;
  if (tile.rows == 1 || is_dense<M>(tile)) return kDistance;
  return ceil_div(kDistance, tile.columns) * tile.in.row_bytes / M::kBytes;
}

/// A few vectors of columns, which a routine follows down all the rows of a tile.
template <typename M, int64_t kWidth>
struct Band {
  static constexpr int64_t kVectors = kWidth;

  /// The last vector may overlap the one before it.
  HWY_INLINE int64_t column(int64_t i) const {
    return i + 1 < kVectors ? first + i * M::kCount : last;
  }
  HWY_INLINE typename M::V read(int64_t row, int64_t i) const {
    return M::read(row_of<const typename M::Stored>(in, row) + column(i));
  }
  HWY_INLINE void prefetch(int64_t row) const {
    M::template prefetch<kVectors>(ahead.data + row * ahead.step);
  }

  Strip in;
  int64_t first;
  int64_t last;
  Ahead ahead;
};

// Bands hop through a tile in a way that no prefetcher follows, so they fetch the next: in the
// order of its memory, if that is one run.
template <typename M, int64_t kVectors>
HWY_INLINE Band<M, kVectors> band_at(const Reduction& tile, int64_t first) {
  const int64_t last =
      std::min(first + (kVectors - 1) * M::kCount, std::max<int64_t>(tile.columns - M::kCount, 0));
  const int64_t width = std::min(kVectors * M::kCount, tile.columns - first);
  return {tile.in, first, last,
          is_dense<M>(tile) ? Ahead{tile.next + first * tile.rows * M::kBytes, width * M::kBytes}
                            : Ahead{tile.next + first * M::kBytes, tile.in.row_bytes}};
}

template <typename M, int64_t kWidest = kWays, typename Visit>
HWY_INLINE void for_each_band(const Reduction& tile, const Visit& visit) {
  static_assert(kWays == 4);
  int64_t first = 0;
  for (; kWidest > kWays && first + kWidest * M::kCount <= tile.columns;
       first += kWidest * M::kCount)
    visit(band_at<M, kWidest>(tile, first));
  for (; tile.columns - first > 3 * M::kCount; first += 4 * M::kCount)
    visit(band_at<M, 4>(tile, first));
  const int64_t rest = tile.columns - first;
  if (rest > 2 * M::kCount) return visit(band_at<M, 3>(tile, first));
  if (rest > M::kCount) return visit(band_at<M, 2>(tile, first));
  if (rest > 0) visit(band_at<M, 1>(tile, first));
}

/// A dense tile of a few columns, with each vector's worth of rows taken as one long row.
template <typename M>
class FoldedTile {
 public:
  static constexpr int64_t kMostColumns = kWays * M::kCount;

  static bool suits(const Reduction& tile) {
    return is_dense<M>(tile) && tile.columns < kMostColumns;
  }

  explicit FoldedTile(const Reduction& tile) : folded(tile), rest(tile) {
    folded.rows = tile.rows < kLeastRows ? 0 : tile.rows / M::kCount;
    folded.columns *= M::kCount;
    folded.in.row_bytes *= M::kCount;
    rest.rows -= folded.rows * M::kCount;
    rest.in.data = row_of<std::byte>(folded.in, folded.rows);
    if (tile.columns >= M::kCount) return;
    // A whole vector is read even of the last row.
    const int64_t bytes = rest.rows * rest.in.row_bytes;
    std::memcpy(padded_.data(), std::exchange(rest.in.data, padded_.data()), bytes);
    std::memset(padded_.data() + bytes, 0, kVectorBytes);
  }
  FoldedTile(const FoldedTile&) = delete;
  FoldedTile& operator=(const FoldedTile&) = delete;

  Reduction folded;
  Reduction rest;  // The rows that are left over: all of them, if they are few.

 private:
  static constexpr int64_t kLeastRows = 16 * M::kCount;

  std::array<std::byte, kLeastRows * M::kCount * M::kBytes + kVectorBytes> padded_;
};

/// Calls `visit` with an element of a type that reductions take.
template <typename Visit>
auto with_reduced_type(DType type, Visit visit) {
  if (type == DType::Float16) return visit(Float16());
  if (type == DType::BFloat16) return visit(BFloat16());
  if (type == DType::UInt8) return visit(uint8_t());
  if (type == DType::Int8) return visit(int8_t());
  return with_compute_type(type, visit);
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
