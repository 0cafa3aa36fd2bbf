// Arg-reductions. A NaN counts only at position 0, where nothing displaces it.
#include <bit>
#include <cmath>

#include "backend/cpu/simd/routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/search.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/monoid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

// A longer row is better read twice, for its extreme and then for where that is.
constexpr int64_t kMostTrackedVectors = 48;

/// The best that each lane has met, and where.
template <typename M, bool kLast, typename T = typename M::T>
struct Leader {
  using Index = hwy::MakeSigned<T>;
  static constexpr Tag<Index> kIndices{};

  /// One that meets nothing but NaN keeps the identity, at an index that loses every tie.
  static HWY_INLINE Leader none() {
    return {M::identity(), hn::Set(kIndices, kLast ? -M::kCount : 0)};
  }

  HWY_INLINE void meet(typename M::V v, Vector<Index> at) {
    const auto improves = M::improves(best, v);
    const auto moves = kLast ? hn::Or(improves, v == best) : improves;
    index = hn::IfThenElse(hn::RebindMask(kIndices, moves), at, index);
    best = M::merge(best, v);
  }

  typename M::V best;
  Vector<Index> index;
};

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

template <typename M, typename T = typename M::T>
HWY_INLINE T best_of_lanes(typename M::V v) {
  return hn::GetLane(M::kIsMax ? hn::MaxOfLanes(Tag<T>(), v) : hn::MinOfLanes(Tag<T>(), v));
}

// In one pass and without a branch on the data, which costs a short row more than its elements do.
template <typename M, bool kLast, typename T = typename M::T>
HWY_INLINE std::pair<T, int64_t> track_row(const typename M::Stored* row, int64_t count,
                                           int64_t ahead) {
  using L = Leader<M, kLast>;
  constexpr auto di = L::kIndices;
  L leader = L::none();
  auto at = hn::Zero(di);
  for (int64_t i = 0; i + M::kCount < count; i += M::kCount, at += hn::Set(di, M::kCount)) {
    M::template prefetch<1>(row + i + ahead);
    leader.meet(M::read(row + i), at);
  }
  leader.meet(M::read(row + count - M::kCount), hn::Set(di, count - M::kCount));
  const T best = best_of_lanes<M>(leader.best);
  const auto found =
      hn::IfThenElse(hn::RebindMask(di, leader.best == hn::Set(Tag<T>(), best)),
                     leader.index + hn::Iota(di, 0), hn::Set(di, kLast ? -1 : count));
  return {best, hn::GetLane(kLast ? hn::MaxOfLanes(di, found) : hn::MinOfLanes(di, found))};
}

template <typename M, bool kLast, typename T = typename M::T>
void search_rows(const Reduction& shared) {
  const Reduction tile = shared;
  const bool is_tracked =
      tile.columns >= M::kCount && tile.columns <= kMostTrackedVectors * M::kCount;
  const int64_t ahead = distance_ahead<M>(tile);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const auto* from = row_of<const typename M::Stored>(tile.in, row);
    T best = hn::GetLane(M::read(from));
    int64_t index = 0;
    const bool head_wins = tile.first == 0 && std::isnan(best);
    if (!head_wins && is_tracked) {
      std::tie(best, index) = track_row<M, kLast>(from, tile.columns, ahead);
    } else if (!head_wins) {
      best = best_of_lanes<M>(M::sweep(from, tile.columns, ahead));
      index = locate<M, kLast>(from, tile.columns, best);
    }
    reinterpret_cast<T*>(tile.values)[row] = best;
    tile.positions[row] = position_of<kLast>(tile, index);
  }
}

template <bool kLast, typename V>
HWY_INLINE void store_positions(const Reduction& tile, V indices, int64_t* to) {
  using Index = hn::TFromV<V>;
  const Tag<int64_t> d;
  const auto store = [&](Vector<int64_t> rows, int64_t* at) HWY_ATTR {
    const auto positions = rows + hn::Set(d, tile.first);
    hn::StoreU(kLast ? hn::Or(positions, hn::BroadcastSignBit(rows)) : positions, d, at);
  };
  if (tile.step != 1) {
    std::array<Index, kLanes<Index>> rows;
    hn::StoreU(indices, Tag<Index>(), rows.data());
    std::ranges::transform(rows, to, [&](int64_t row) { return position_of<kLast>(tile, row); });
  } else if constexpr (sizeof(Index) == sizeof(int64_t)) {
    store(indices, to);
  } else {
    const hn::Half<Tag<Index>> half;
    store(hn::PromoteTo(d, hn::LowerHalf(half, indices)), to);
    store(hn::PromoteTo(d, hn::UpperHalf(half, indices)), to + kLanes<int64_t>);
  }
}

template <typename M, bool kLast, typename T = typename M::T>
void search_bands(const Reduction tile) {
  using L = Leader<M, kLast>;
  const bool is_head = tile.first == 0;
  for_each_band<M>(tile, [&]<int64_t kVectors>(const Band<M, kVectors> band) HWY_ATTR {
    std::array<L, kVectors> leaders;
    band.prefetch(0);
#pragma GCC unroll 4
    for (int64_t i = 0; i < kVectors; ++i)
      leaders[i] = is_head ? L{band.read(0, i), hn::Zero(L::kIndices)} : L::none();
    auto at = hn::Set(L::kIndices, is_head ? 1 : 0);
    for (int64_t row = is_head ? 1 : 0; row < tile.rows; ++row, at += hn::Set(L::kIndices, 1)) {
      band.prefetch(row);
#pragma GCC unroll 4
      for (int64_t i = 0; i < kVectors; ++i) leaders[i].meet(band.read(row, i), at);
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < kVectors; ++i) {
      hn::StoreU(leaders[i].best, Tag<T>(), reinterpret_cast<T*>(tile.values) + band.column(i));
      store_positions<kLast>(tile, leaders[i].index, tile.positions + band.column(i));
    }
  });
}

template <typename M, bool kLast, typename T = typename M::T>
void search_columns(const Reduction& tile) {
  if (!FoldedTile<M>::suits(tile)) return search_bands<M, kLast>(tile);
  const FoldedTile<M> parts(tile);
  if (parts.folded.rows == 0) return search_bands<M, kLast>(parts.rest);

  // Each part counts its rows from 1, for none of them is the head.
  constexpr int64_t kCandidates = (M::kCount + 2) * FoldedTile<M>::kMostColumns;
  std::array<T, kCandidates> values;
  std::array<int64_t, kCandidates> rows;
  const auto search = [&](const Reduction& part, int64_t at) {
    search_bands<M, kLast>({part.rows, part.columns, part.in, part.next,
                            reinterpret_cast<std::byte*>(&values[at]), &rows[at], 1, 1});
  };
  search(parts.folded, 0);
  search(parts.rest, parts.folded.columns);
  for (int64_t column = 0; column < tile.columns; ++column) {
    T best = hn::GetLane(M::read(row_of<const typename M::Stored>(tile.in, 0) + column));
    int64_t index = 0;
    if (tile.first != 0 && std::isnan(best)) best = hn::GetLane(M::identity()), index = -1;
    for (int64_t part = 0; part <= M::kCount; ++part) {
      const T value = values[part * tile.columns + column];
      const int64_t row = rows[part * tile.columns + column] - 1;
      const int64_t at =
          part < M::kCount ? row * M::kCount + part : parts.folded.rows * M::kCount + row;
      const bool wins_tie = value == best && kLast == (at > index);
      if (row >= 0 && (wins_tie || (M::kIsMax ? value > best : value < best)))
        best = value, index = at;
    }
    reinterpret_cast<T*>(tile.values)[column] = best;
    tile.positions[column] = position_of<kLast>(tile, index);
  }
}

template <typename M, bool kLast, typename T = typename M::T>
void merge_leaders(int64_t count, int64_t capacity, const std::byte* earlier,
                   const std::byte* later, std::byte* out) {
  const Tag<int64_t> d;
  const hn::Rebind<T, Tag<int64_t>> dt;
  const auto widened = [&](auto mask) HWY_ATTR {
    const auto bits = bits_as<hwy::MakeSigned<T>>(hn::VecFromMask(dt, mask));
    if constexpr (sizeof(T) == sizeof(int64_t)) {
      return hn::MaskFromVec(bits);
    } else {
      return hn::MaskFromVec(hn::PromoteTo(d, bits));
    }
  };
  const auto* const at_a = reinterpret_cast<const int64_t*>(earlier);
  const auto* const at_b = reinterpret_cast<const int64_t*>(later);
  auto* const at_out = reinterpret_cast<int64_t*>(out);
  for (int64_t i = 0; i < count; i += kLanes<int64_t>) {
    const auto a = hn::LoadU(dt, reinterpret_cast<const T*>(at_a + capacity) + i);
    const auto b = hn::LoadU(dt, reinterpret_cast<const T*>(at_b + capacity) + i);
    const auto from = hn::LoadU(d, at_a + i);
    const auto to = hn::LoadU(d, at_b + i);
    const auto improves = M::kIsMax ? b > a : b < a;
    const auto wins_tie = hn::And(widened(a == b), kLast ? to > from : to < from);
    hn::StoreU(hn::IfThenElse(hn::Or(widened(improves), wins_tie), to, from), d, at_out + i);
    hn::StoreU(hn::IfThenElse(improves, b, a), dt, reinterpret_cast<T*>(at_out + capacity) + i);
  }
}

template <Op kOp, bool kLast, typename S>
Search search_for() {
  using M = Monoid<kOp, S, false, true>;
  return {search_rows<M, kLast>, search_columns<M, kLast>,
          merge_leaders<Monoid<kOp, typename M::T>, kLast>};
}

}  // namespace

Search find_searcher(ir::Reducer reducer, DType type) {
  return with_reduced_type(type, [&]<typename S>(S) {
    if (combiner(reducer) == Op::Max)
      return prefers_last(reducer) ? search_for<Op::Max, true, S>()
                                   : search_for<Op::Max, false, S>();
    return prefers_last(reducer) ? search_for<Op::Min, true, S>() : search_for<Op::Min, false, S>();
  });
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_searcher);

Search find_search(ir::Reducer reducer, DType type) {
  return HWY_DYNAMIC_DISPATCH(find_searcher)(reducer, type);
}

}  // namespace onnxfuse::backend::cpu
#endif
