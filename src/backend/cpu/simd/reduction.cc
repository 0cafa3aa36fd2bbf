#include <bit>
#include <cmath>
#include <limits>

#include "backend/cpu/simd/routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/reduction.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;

// Independent accumulators, enough to hide the latency of an addition.
constexpr int64_t kWays = 4;

// The error of a running sum grows with its terms, of which narrow vectors would give it more.
constexpr int64_t kMostTerms = 256;

// Short rows take so many instructions that the processor cannot look far enough ahead itself.
constexpr int64_t kRowsAhead = 256;

/// How elements of type `S` are reduced by `kOp`. With `kSkipsNan`, a maximum ignores NaN.
template <Op kOp, typename S, bool kSquares = false, bool kSkipsNan = false>
struct Monoid {
  using Stored = S;
  using T = std::conditional_t<sizeof(S) == 1, int32_t, Wide<S>>;
  using V = Vector<T>;
  static constexpr int64_t kCount = kLanes<T>;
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

  /// Of `kWays` vectors at a time.
  template <bool kIsCareful = false>
  static HWY_INLINE V sweep_block(const S* from, int64_t count) {
    // An extreme that passes NaN on takes three instructions. A sum of the elements, on adders that
    // would be idle, shows whether there may be any.
    constexpr bool kProbes = kPassesNan && !kIsCareful;
    auto totals = repeated<kWays>(identity());
    auto probes = repeated<kWays>(hn::Zero(Tag<T>()));
    for (int64_t i = 0; i < count; i += kWays * kCount) {
#pragma GCC unroll 4
      for (int64_t way = 0; way < kWays; ++way) {
        const V v = read(from + i + way * kCount);
        totals[way] = kProbes ? merge_numbers(totals[way], v) : merge(totals[way], v);
        if constexpr (kProbes) probes[way] += v;
      }
    }
    if constexpr (kProbes) {
      if (!hn::AllFalse(Tag<T>(), hn::IsNaN(probes[0] + probes[1] + (probes[2] + probes[3]))))
        return sweep_block<true>(from, count);
      return merge_numbers(merge_numbers(totals[0], totals[1]),
                           merge_numbers(totals[2], totals[3]));
    }
    return merge(merge(totals[0], totals[1]), merge(totals[2], totals[3]));
  }

  /// Each lane holds the total of a part of the row.
  static HWY_INLINE V sweep(const S* row, int64_t count) {
    const Tag<T> d;
    if (count <= kCount) return hn::IfThenElse(hn::FirstN(d, count), start(read(row)), identity());
    const auto block_at = [&](int64_t first) {
      return std::min((count - first) / (kWays * kCount), kMostTerms) * kWays * kCount;
    };
    int64_t i = count < 2 * kWays * kCount ? kCount : block_at(0);
    V total = i == kCount ? start(read(row)) : sweep_block(row, i);
    for (; i > kCount && block_at(i) > 0; i += block_at(i))
      total = merge(sweep_block(row + i, block_at(i)), total);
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

// The totals of `kRows` rows of `kVectors` each, without leaving the registers. The mask has the
// lanes of a lone vector that exist, or those of a second that the first has too.
template <typename M, int kVectors, int64_t kRows, typename Mask>
HWY_INLINE typename M::V reduce_short_rows(const Reduction& tile, int64_t first, Mask mask) {
  if constexpr (kRows == 1) {
    __builtin_prefetch(row_of<std::byte>(tile.in, first + kRowsAhead / kVectors), 0, 2);
    const auto* row = row_of<const typename M::Stored>(tile.in, first);
    const auto head = M::start(M::read(row));
    if constexpr (kVectors == 1) return hn::IfThenElse(mask, head, M::identity());
    return M::merge(head,
                    hn::IfThenElse(mask, M::identity(), M::read(row + tile.columns - M::kCount)));
  } else {
    return M::pair_up(reduce_short_rows<M, kVectors, kRows / 2>(tile, first, mask),
                      reduce_short_rows<M, kVectors, kRows / 2>(tile, first + kRows / 2, mask));
  }
}

// Gives how many rows it has done.
template <typename M, int kVectors, typename T = typename M::T>
int64_t reduce_whole_vectors_of_rows(const Reduction tile) {
  const auto mask =
      hn::FirstN(Tag<T>(), kVectors == 1 ? tile.columns : 2 * M::kCount - tile.columns);
  int64_t first = 0;
  for (; first + M::kCount <= tile.rows; first += M::kCount) {
    hn::StoreU(reduce_short_rows<M, kVectors, M::kCount>(tile, first, mask), Tag<T>(),
               reinterpret_cast<T*>(tile.values) + first);
  }
  return first;
}

// Finishes a vector's worth of rows together, which costs three operations a row however short.
template <typename M, typename T = typename M::T>
void reduce_rows(const Reduction& tile) {
  auto* out = reinterpret_cast<T*>(tile.values);
  int64_t first = tile.columns <= M::kCount       ? reduce_whole_vectors_of_rows<M, 1>(tile)
                  : tile.columns <= 2 * M::kCount ? reduce_whole_vectors_of_rows<M, 2>(tile)
                                                  : 0;
  for (; first < tile.rows; first += M::kCount) {
    int64_t count = std::min(M::kCount, tile.rows - first);
    std::array<typename M::V, M::kCount> totals;
    for (int64_t i = 0; i < count; ++i) {
      totals[i] = M::sweep(row_of<const typename M::Stored>(tile.in, first + i), tile.columns);
    }
    for (int64_t parts = M::kCount; parts > 1; parts /= 2, count = (count + 1) / 2) {
      for (int64_t i = 0; i < count; i += 2) {
        totals[i / 2] = M::pair_up(totals[i], totals[std::min(i + 1, count - 1)]);
      }
    }
    hn::StoreU(totals[0], Tag<T>(), out + first);
  }
}

template <typename M, int64_t kVectors>
HWY_INLINE void fetch_vectors(Ahead& ahead) {
  constexpr int64_t kBytes = kVectors * M::kCount * sizeof(typename M::Stored);
#pragma GCC unroll 4
  for (int64_t at = 0; at < kBytes; at += kCacheLine) __builtin_prefetch(ahead.data + at, 0, 2);
  ahead.data += kVectors * ahead.step;
}

template <typename M, int64_t kVectors, typename T = typename M::T>
HWY_INLINE void reduce_band(const Strip& in, int64_t rows, int64_t column, T* out, Ahead& ahead) {
  auto totals = repeated<kVectors>(M::identity());
  for (int64_t row = 0; row < rows; ++row) {
    const auto* from = row_of<const typename M::Stored>(in, row) + column;
#pragma GCC unroll 4
    for (int64_t i = 0; i < kVectors; ++i)
      totals[i] = M::merge(totals[i], M::read(from + i * M::kCount));
    fetch_vectors<M, kVectors>(ahead);
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < kVectors; ++i)
    hn::StoreU(totals[i], Tag<T>(), out + column + i * M::kCount);
}

// Bands hop through a dense tile in a way that no prefetcher follows, so they fetch the next.
template <typename M>
HWY_INLINE Ahead next_tile(const Strip& in, int64_t rows, int64_t columns) {
  constexpr int64_t kBytes = sizeof(typename M::Stored);
  if (in.row_bytes != columns * kBytes) return {in.data};
  return {row_of<std::byte>(in, rows), M::kCount * kBytes};
}

template <typename M, typename T = typename M::T>
void reduce_bands(const Strip& in, int64_t rows, int64_t columns, T* out) {
  Ahead ahead = next_tile<M>(in, rows, columns);
  int64_t column = 0;
  for (; column + kWays * M::kCount <= columns; column += kWays * M::kCount) {
    reduce_band<M, kWays>(in, rows, column, out, ahead);
  }
  for (; column < columns; column += M::kCount) {
    reduce_band<M, 1>(in, rows, std::max<int64_t>(std::min(column, columns - M::kCount), 0), out,
                      ahead);
  }
}

template <typename M, typename Plain, typename T = typename M::T>
void reduce_columns(const Reduction& tile) {
  constexpr int64_t kFew = kWays * M::kCount;
  const int64_t columns = tile.columns;
  auto* out = reinterpret_cast<T*>(tile.values);
  const bool is_dense =
      tile.in.row_bytes == columns * static_cast<int64_t>(sizeof(typename M::Stored));
  if (!is_dense || columns >= kFew || tile.rows < 16 * M::kCount) {
    return reduce_bands<M>(tile.in, tile.rows, columns, out);
  }
  // A few columns: a vector's worth of rows is taken as one long row, and the rest make one more.
  std::array<T, (M::kCount + 2) * kFew> folded;
  const int64_t whole = tile.rows / M::kCount;
  const Strip rest{row_of<std::byte>(tile.in, whole * M::kCount), tile.in.row_bytes};
  reduce_bands<M>({tile.in.data, tile.in.row_bytes * M::kCount}, whole, columns * M::kCount,
                  folded.data());
  reduce_bands<M>(rest, tile.rows % M::kCount, columns, &folded[columns * M::kCount]);
  const Strip partial{reinterpret_cast<std::byte*>(folded.data()),
                      columns * static_cast<int64_t>(sizeof(T))};
  reduce_bands<Plain>(partial, M::kCount + 1, columns, out);
}

// Where the first or the last `wanted` is in a row, or -1.
template <typename M, bool kLast>
HWY_INLINE int64_t locate(const typename M::Stored* row, int64_t count, typename M::T wanted) {
  const Tag<typename M::T> d;
  const auto exists = hn::FirstN(d, std::min(count, M::kCount));
  const int64_t last = std::max<int64_t>(count - M::kCount, 0);
  int64_t done = 0;
  for (; done + kWays * M::kCount <= count; done += kWays * M::kCount) {
    const auto* const block = row + (kLast ? count - done - kWays * M::kCount : done);
    auto any = M::read(block) == hn::Set(d, wanted);
#pragma GCC unroll 4
    for (int64_t way = 1; way < kWays; ++way)
      any = hn::Or(any, M::read(block + way * M::kCount) == hn::Set(d, wanted));
    if (!hn::AllFalse(d, any)) break;
  }
  for (; done < count; done += M::kCount) {
    const int64_t at = kLast ? std::max<int64_t>(last - done, 0) : std::min(done, last);
    const auto matches = hn::And(M::read(row + at) == hn::Set(d, wanted), exists);
    if (hn::AllFalse(d, matches)) continue;
    uint64_t bits = 0;
    hn::StoreMaskBits(d, matches, reinterpret_cast<uint8_t*>(&bits));
    return at + (kLast ? 63 - std::countl_zero(bits) : std::countr_zero(bits));
  }
  return -1;
}

// A tile of nothing but NaN reports the identity, at a position that loses every tie.
template <bool kLast>
constexpr int64_t position_of(const Reduction& tile, int64_t index) {
  return index >= 0 ? tile.first + index * tile.step : kLast ? -1 : tile.first;
}

template <typename M, bool kLast, typename T = typename M::T>
void search_rows(const Reduction& tile) {
  auto* values = reinterpret_cast<T*>(tile.values);
  reduce_rows<M>(tile);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const auto* from = row_of<const typename M::Stored>(tile.in, row);
    const T head = hn::GetLane(M::read(from));
    const bool head_wins = tile.first == 0 && std::isnan(head);
    if (head_wins) values[row] = head;
    tile.positions[row] =
        head_wins ? 0 : position_of<kLast>(tile, locate<M, kLast>(from, tile.columns, values[row]));
  }
}

template <typename M, bool kLast, int64_t kVectors, typename T = typename M::T>
HWY_INLINE void search_band(const Reduction& tile, int64_t column, Ahead& ahead) {
  const Tag<T> d;
  const hn::RebindToSigned<Tag<T>> di;
  const auto at = [&](int64_t row) {
    return row_of<const typename M::Stored>(tile.in, row) + column;
  };
  std::array<typename M::V, kVectors> best;
  std::array<hn::Vec<decltype(di)>, kVectors> rows;
  const bool is_head = tile.first == 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < kVectors; ++i) {
    best[i] = is_head ? M::read(at(0) + i * M::kCount) : M::identity();
    rows[i] = hn::Set(di, is_head ? 0 : -1);
  }
  for (int32_t row = is_head ? 1 : 0; row < tile.rows; ++row) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kVectors; ++i) {
      if (i == 0) fetch_vectors<M, kVectors>(ahead);
      const auto v = M::read(at(row) + i * M::kCount);
      const auto moves =
          kLast ? hn::Or(M::improves(best[i], v), v == best[i]) : M::improves(best[i], v);
      best[i] = hn::IfThenElse(moves, v, best[i]);
      rows[i] = hn::IfThenElse(hn::RebindMask(di, moves), hn::Set(di, row), rows[i]);
    }
  }
  std::array<hwy::MakeSigned<T>, kVectors * M::kCount> found;
#pragma GCC unroll 4
  for (int64_t i = 0; i < kVectors; ++i) {
    hn::StoreU(best[i], d, reinterpret_cast<T*>(tile.values) + column + i * M::kCount);
    hn::StoreU(rows[i], di, &found[i * M::kCount]);
  }
  const Reduction local = tile;
  if (is_head && local.step == 1)
    return static_cast<void>(std::ranges::copy(found, local.positions + column));
  std::ranges::transform(found, tile.positions + column,
                         [&](int64_t row) { return position_of<kLast>(local, row); });
}

template <typename M, bool kLast>
void search_columns(const Reduction& tile) {
  Ahead ahead = next_tile<M>(tile.in, tile.rows, tile.columns);
  int64_t column = 0;
  for (; column + kWays * M::kCount <= tile.columns; column += kWays * M::kCount) {
    search_band<M, kLast, kWays>(tile, column, ahead);
  }
  for (; column < tile.columns; column += M::kCount) {
    search_band<M, kLast, 1>(tile, std::max<int64_t>(std::min(column, tile.columns - M::kCount), 0),
                             ahead);
  }
}

template <Op kOp, typename S, bool kSquares = false>
ReduceRoutine reducer_for(bool along_rows) {
  using M = Monoid<kOp, S, kSquares>;
  return along_rows ? reduce_rows<M> : reduce_columns<M, Monoid<kOp, typename M::T>>;
}

template <Op kOp, typename S>
ReduceRoutine extreme_for(ir::Reducer reducer, bool along_rows) {
  using M = Monoid<kOp, S, false, true>;
  if (!is_arg(reducer)) return reducer_for<kOp, S>(along_rows);
  if (prefers_last(reducer)) return along_rows ? search_rows<M, true> : search_columns<M, true>;
  return along_rows ? search_rows<M, false> : search_columns<M, false>;
}

template <typename S>
ReduceRoutine find_for(ir::Reducer reducer, bool along_rows, bool squares) {
  using Same = std::conditional_t<std::is_same_v<S, uint64_t>, int64_t, S>;
  switch (combiner(reducer)) {
    case Op::Add:
      if constexpr (std::is_floating_point_v<Wide<S>>) {
        if (squares) return reducer_for<Op::Add, S, true>(along_rows);
      }
      return reducer_for<Op::Add, Same>(along_rows);
    case Op::Mul:
      return reducer_for<Op::Mul, Same>(along_rows);
    case Op::Max:
      return extreme_for<Op::Max, S>(reducer, along_rows);
    default:
      return extreme_for<Op::Min, S>(reducer, along_rows);
  }
}

}  // namespace

ReduceRoutine find_reducer(ir::Reducer reducer, DType type, bool along_rows, bool squares) {
  if (type == DType::Float16) return find_for<Float16>(reducer, along_rows, squares);
  if (type == DType::UInt8) return find_for<uint8_t>(reducer, along_rows, squares);
  if (type == DType::Int8) return find_for<int8_t>(reducer, along_rows, squares);
  if (type == DType::BFloat16) return find_for<BFloat16>(reducer, along_rows, squares);
  return with_compute_type(
      type, [&]<typename T>(T) { return find_for<T>(reducer, along_rows, squares); });
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_reducer);

ReduceRoutine find_reduction(ir::Reducer reducer, DType type, bool along_rows, bool squares) {
  return HWY_DYNAMIC_DISPATCH(find_reducer)(reducer, type, along_rows, squares);
}

}  // namespace onnxfuse::backend::cpu
#endif
