// Sums, products and extremes of the rows of a tile, or of its columns.
#include "backend/cpu/simd/routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/reduction.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/monoid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

// Leaves each total in a lane of its own, which costs three operations a row however short.
template <typename M>
HWY_INLINE typename M::V gather_totals(std::array<typename M::V, M::kCount>& totals) {
#pragma GCC unroll 4
  for (int64_t count = M::kCount / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) totals[i] = M::pair_up(totals[2 * i], totals[2 * i + 1]);
  }
  return totals[0];
}

// A vector's worth of rows at a time, side by side in registers, each in the order of a sweep.
// Gives how many it has done.
template <typename M, typename T = typename M::T>
int64_t reduce_short_rows(const Reduction tile) {
  const int64_t last = std::max<int64_t>(tile.columns - M::kCount, 0);
  const auto exists = hn::FirstN(Tag<T>(), std::min(tile.columns, M::kCount));
  const auto is_seen = hn::FirstN(Tag<T>(), round_up(tile.columns, M::kCount) - tile.columns);
  const int64_t ahead = distance_ahead<M>(tile);
  int64_t first = 0;
  for (; first + M::kCount <= tile.rows; first += M::kCount) {
    const auto row = [&](int64_t i) {
      return row_of<const typename M::Stored>(tile.in, first + i);
    };
    std::array<typename M::V, M::kCount> totals;
#pragma GCC unroll 16
    for (int64_t i = 0; i < M::kCount; ++i) {
      M::template prefetch<1>(row(i) + ahead);
      totals[i] = M::read(row(i));
    }
    for (int64_t at = M::kCount; at < last; at += M::kCount) {
#pragma GCC unroll 16
      for (int64_t i = 0; i < M::kCount; ++i) {
        M::template prefetch<1>(row(i) + at + ahead);
        totals[i] = M::merge(totals[i], M::read(row(i) + at));
      }
    }
    if (last == 0) {
#pragma GCC unroll 16
      for (auto& total : totals) total = hn::IfThenElse(exists, total, M::identity());
    } else {
#pragma GCC unroll 16
      for (int64_t i = 0; i < M::kCount; ++i) {
        totals[i] =
            M::merge(totals[i], hn::IfThenElse(is_seen, M::identity(), M::read(row(i) + last)));
      }
    }
    hn::StoreU(gather_totals<M>(totals), Tag<T>(), reinterpret_cast<T*>(tile.values) + first);
  }
  return first;
}

template <typename M, typename T = typename M::T>
void reduce_rows(const Reduction& tile) {
  auto* out = reinterpret_cast<T*>(tile.values);
  const int64_t ahead = distance_ahead<M>(tile);
  int64_t first = tile.columns < 2 * kWays * M::kCount ? reduce_short_rows<M>(tile) : 0;
  for (; first < tile.rows; first += M::kCount) {
    int64_t count = std::min(M::kCount, tile.rows - first);
    std::array<typename M::V, M::kCount> totals;
    for (int64_t i = 0; i < count; ++i) {
      totals[i] =
          M::sweep(row_of<const typename M::Stored>(tile.in, first + i), tile.columns, ahead);
    }
    for (int64_t parts = M::kCount; parts > 1; parts /= 2, count = (count + 1) / 2) {
      for (int64_t i = 0; i < count; i += 2) {
        totals[i / 2] = M::pair_up(totals[i], totals[std::min(i + 1, count - 1)]);
      }
    }
    hn::StoreU(totals[0], Tag<T>(), out + first);
  }
}

template <typename M, typename T = typename M::T>
void reduce_bands(const Reduction tile, T* out) {
  // Wide bands take whole lines even of bytes, for the cache may not keep one until the next band.
  for_each_band<M, 2 * kWays>(tile, [&]<int64_t kVectors>(const Band<M, kVectors> band) HWY_ATTR {
    auto totals = repeated<kVectors>(M::identity());
    for (int64_t row = 0; row < tile.rows; ++row) {
      band.prefetch(row);
#pragma GCC unroll 8
      for (int64_t i = 0; i < kVectors; ++i) totals[i] = M::merge(totals[i], band.read(row, i));
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < kVectors; ++i) hn::StoreU(totals[i], Tag<T>(), out + band.column(i));
  });
}

template <typename M, typename Plain, typename T = typename M::T>
void reduce_columns(const Reduction& tile) {
  auto* out = reinterpret_cast<T*>(tile.values);
  if (!FoldedTile<M>::suits(tile)) return reduce_bands<M>(tile, out);
  const FoldedTile<M> parts(tile);
  if (parts.folded.rows == 0) return reduce_bands<M>(parts.rest, out);
  std::array<T, (M::kCount + 2) * FoldedTile<M>::kMostColumns> totals;
  reduce_bands<M>(parts.folded, totals.data());
  reduce_bands<M>(parts.rest, &totals[parts.folded.columns]);
  auto* const partial = reinterpret_cast<std::byte*>(totals.data());
  reduce_bands<Plain>(
      {M::kCount + 1, tile.columns, {partial, tile.columns * Plain::kBytes}, partial}, out);
}

template <Op kOp, typename S, bool kSquares = false>
ReduceRoutine reducer_for(bool along_rows) {
  using M = Monoid<kOp, S, kSquares>;
  return along_rows ? reduce_rows<M> : reduce_columns<M, Monoid<kOp, typename M::T>>;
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
      return reducer_for<Op::Max, S>(along_rows);
    default:
      return reducer_for<Op::Min, S>(along_rows);
  }
}

}  // namespace

ReduceRoutine find_reducer(ir::Reducer reducer, DType type, bool along_rows, bool squares) {
  return with_reduced_type(
      type, [&]<typename S>(S) { return find_for<S>(reducer, along_rows, squares); });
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
