// Transposes matrices of any shape, those with a side of only a few elements too.
#if defined(ONNXFUSE_TRANSPOSITION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_TRANSPOSITION_INL_H
#undef ONNXFUSE_TRANSPOSITION_INL_H
#else
#define ONNXFUSE_TRANSPOSITION_INL_H
#endif

#include "backend/cpu/simd/simd_tile-inl.h"
#include "core/util.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

// The elements in 16 bytes. Shuffles within such blocks are the cheap ones, so it is loads and
// stores that move elements between them.
template <typename T>
inline constexpr int64_t kBlock = 16 / sizeof(T);

// Squares of at most 16 by 16, which fit in registers, or nearly.
template <typename T>
inline constexpr int64_t kSide = std::min<int64_t>(kLanes<T>, 16);

template <typename T>
struct Matrix {
  T* data;
  int64_t stride;

  HWY_INLINE T* row(int64_t i) const { return data + i * stride; }
  HWY_INLINE Matrix from(int64_t i, int64_t j) const { return {row(i) + j, stride}; }
};

template <typename D>
using BlockRows = std::array<hn::Vec<D>, kBlock<hn::TFromD<D>>>;

// Each block of the vector comes from a row that is `stride` further on.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> load_blocks(D d, const T* from, int64_t stride) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) / kBlock<T>;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + kBlocks / 2 * stride, stride),
                       load_blocks(half, from, stride));
  }
}

// In the order of the rows, so that each may run on into the next.
template <typename D, typename T>
HWY_INLINE void store_blocks(D /*d*/, const BlockRows<D>& rows, Matrix<T> to) {
  if constexpr (hn::MaxLanes(D()) == kBlock<T>) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock<T>; ++i) hn::StoreU(rows[i], D(), to.row(i));
  } else {
    const hn::Half<D> half;
    BlockRows<decltype(half)> halves;
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock<T>; ++i) halves[i] = hn::LowerHalf(half, rows[i]);
    store_blocks(half, halves, to);
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock<T>; ++i) halves[i] = hn::UpperHalf(half, rows[i]);
    store_blocks(half, halves, to.from(hn::MaxLanes(half), 0));
  }
}

// Each round moves one bit of the column's number into the row's.
template <typename D, typename T = hn::TFromD<D>>
HWY_INLINE void transpose_blocks(D d, BlockRows<D>& rows) {
#pragma GCC unroll 4
  for (int64_t round = 1; round < kBlock<T>; round *= 2) {
    const auto before = rows;
#pragma GCC unroll 8
    for (int64_t i = 0; i < kBlock<T> / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(d, before[i], before[i + kBlock<T> / 2]);
      rows[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kBlock<T> / 2]);
    }
  }
}

/// From a block of as many lines as there are lanes, to the first `count` of its columns.
template <typename D, typename T>
HWY_INLINE void split_lines(D d, Matrix<T> lines, Matrix<T> columns, int64_t count) {
  BlockRows<D> rows;
#pragma GCC unroll 16
  for (int64_t i = 0; i < kBlock<T>; ++i)
    rows[i] = load_blocks(d, lines.row(i), kBlock<T> * lines.stride);
  transpose_blocks(d, rows);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kBlock<T>; ++i) {
    if (i < count) hn::StoreU(rows[i], d, columns.row(i));
  }
}

/// The other way. It writes a whole block to each line.
template <typename D, typename T>
HWY_INLINE void join_lines(D d, Matrix<T> lines, Matrix<T> columns, int64_t count) {
  BlockRows<D> rows;
#pragma GCC unroll 16
  for (int64_t i = 0; i < kBlock<T>; ++i) rows[i] = hn::LoadU(d, columns.row(i < count ? i : 0));
  transpose_blocks(d, rows);
  store_blocks(d, rows, lines);
}

/// Between `count` lines of `length` elements, and the columns that they make.
template <bool kIsGather, typename T>
struct Transposer {
  Matrix<T> lines;
  Matrix<T> columns;
  int64_t count;
  int64_t length;
  int64_t ahead;

  HWY_INLINE void run() const {
    if (length < 2 || length > 4 || lines.stride != length || count < kLanes<T>)
      return Transposer(*this).run_in_blocks();
    length == 2 ? interleave<2>() : length == 3 ? interleave<3>() : interleave<4>();
  }

  // With the lanes along whichever side is long enough.
  HWY_NOINLINE void run_in_blocks() const {
    const Transposer<!kIsGather, T> mirrored{columns, lines, length, count, 0};
    const hn::CappedTag<T, kBlock<T>> narrow;
    if (!kIsGather && std::min(count, length) >= kSide<T>) return scatter_squares();
    if (blocked_lines() >= kLanes<T>) return move_blocks(Tag<T>());
    if (mirrored.blocked_lines() >= kLanes<T>) return mirrored.move_blocks(Tag<T>());
    if (blocked_lines() >= kBlock<T>) return move_blocks(narrow);
    if (mirrored.blocked_lines() >= kBlock<T>) return mirrored.move_blocks(narrow);
    move_elements(0);
  }

  // A block runs past a shorter line, which it may do only where a later line follows.
  int64_t blocked_lines() const {
    if (length >= kBlock<T>) return count;
    const bool may_run_on = length > 1 && (kIsGather ? lines.stride > 0 : lines.stride == length);
    return may_run_on ? count - ceil_div(kBlock<T> - length, lines.stride) : 0;
  }

  // No prefetcher of the processor's finds lines that are far apart, or runs ahead during a pause.
  // A long burst would stall, so this takes only the share of `width` columns, from `at` on.
  template <int64_t kCount>
  HWY_INLINE void prefetch(int64_t first, int64_t at, int64_t width) const {
    constexpr int64_t kCached = kCacheLine / sizeof(T);
    const T* const start = lines.row(first) + ahead;
    if (lines.stride > 0 && lines.stride < length + kCached) {
      const int64_t end = at + width < length ? at + width : lines.stride;
      for (int64_t i = at * kCount; i < end * kCount; i += kCached)
        __builtin_prefetch(start + i, 0, 2);
    } else if (at % kCached == 0) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < kCount; ++i) __builtin_prefetch(start + i * lines.stride + at, 0, 2);
    }
  }

  // It finishes a few lines before the next, for they may all lie in one set of the cache.
  template <typename D>
  void move_blocks(D d) const {
    constexpr int64_t kCount = hn::MaxLanes(D());
    const Transposer local = *this;
    const int64_t blocked = blocked_lines();
    const int64_t width = std::min(length, kBlock<T>);
    for (int64_t line = 0; line < blocked; line += kCount) {
      const int64_t i = std::min(line, blocked - kCount);
      for (int64_t at = 0; at < local.length; at += width) {
        local.template prefetch<kCount>(line, at, width);
        const int64_t j = std::min(at, local.length - width);
        kIsGather ? split_lines(d, local.lines.from(i, j), local.columns.from(j, i), width)
                  : join_lines(d, local.lines.from(i, j), local.columns.from(j, i), width);
      }
    }
    move_elements(blocked);
  }

  // These write whole vectors.
  void scatter_squares() const {
    const Transposer local = *this;
    for (int64_t line = 0; line < local.count; line += kSide<T>) {
      const int64_t i = std::min(line, local.count - kSide<T>);
      for (int64_t at = 0; at < local.length; at += kSide<T>) {
        local.template prefetch<kSide<T>>(line, at, kSide<T>);
        const int64_t j = std::min(at, local.length - kSide<T>);
#pragma GCC unroll 4
        for (int64_t first = i; first < i + kSide<T>; first += kBlock<T>) {
          split_lines(hn::CappedTag<T, kSide<T>>(), local.columns.from(j, first),
                      local.lines.from(first, j), kBlock<T>);
        }
      }
    }
  }

  // Lines that lie end to end, as pixels have their colours.
  template <int kLength>
  HWY_INLINE void interleave() const {
    const Tag<T> d;
    for (int64_t line = 0; line < count; line += kLanes<T>) {
      const int64_t i = std::min(line, count - kLanes<T>);
      T* const mixed = lines.data + i * kLength;
      std::array<Vector<T>, kLength> v;
      if constexpr (kIsGather) {
        for (int64_t at = 0; at < kLength * kLanes<T>; at += kCacheLine / sizeof(T))
          __builtin_prefetch(mixed + ahead + at, 0, 2);
        if constexpr (kLength == 2) hn::LoadInterleaved2(d, mixed, v[0], v[1]);
        if constexpr (kLength == 3) hn::LoadInterleaved3(d, mixed, v[0], v[1], v[2]);
        if constexpr (kLength == 4) hn::LoadInterleaved4(d, mixed, v[0], v[1], v[2], v[3]);
#pragma GCC unroll 4
        for (int j = 0; j < kLength; ++j) hn::StoreU(v[j], d, columns.row(j) + i);
      } else {
#pragma GCC unroll 4
        for (int j = 0; j < kLength; ++j) v[j] = hn::LoadU(d, columns.row(j) + i);
        if constexpr (kLength == 2) hn::StoreInterleaved2(v[0], v[1], d, mixed);
        if constexpr (kLength == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, mixed);
        if constexpr (kLength == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, mixed);
      }
    }
  }

  void move_elements(int64_t first) const {
    const Transposer local = *this;
    for (int64_t j = 0; j < local.length; ++j) {
#pragma GCC unroll 4
      for (int64_t i = first; i < local.count; ++i) {
        if constexpr (kIsGather) local.columns.row(j)[i] = local.lines.row(i)[j];
        if constexpr (!kIsGather) local.lines.row(i)[j] = local.columns.row(j)[i];
      }
    }
  }
};

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
