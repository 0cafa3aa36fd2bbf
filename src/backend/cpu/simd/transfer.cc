#include <cstring>

#include "backend/cpu/simd/routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/transfer.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

// Squares of at most 16 by 16, which fit in registers, or nearly.
template <typename T>
constexpr int64_t kSide = std::min<int64_t>(kLanes<T>, 16);

constexpr int64_t kRowsAhead = 32;

// Each 16 bytes of the vector come from a row that is `stride` further on.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> load_blocks(D d, const T* from, int64_t stride) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) * sizeof(T) / 16;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + kBlocks / 2 * stride, stride),
                       load_blocks(half, from, stride));
  }
}

// The loads put each element in its block, for shuffles within blocks are the cheap ones.
template <typename T>
HWY_INLINE void transpose_square(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int64_t kBlock = 16 / sizeof(T);
  const hn::CappedTag<T, kSide<T>> d;
#pragma GCC unroll 4
  for (int64_t first = 0; first < kSide<T>; first += kBlock) {
    std::array<hn::Vec<decltype(d)>, kBlock> rows;
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock; ++i)
      rows[i] = load_blocks(d, from + i * from_stride + first, kBlock * from_stride);
    // Each round moves one bit of the column's number into the row's.
#pragma GCC unroll 4
    for (int64_t round = 1; round < kBlock; round *= 2) {
      const auto before = rows;
#pragma GCC unroll 8
      for (int64_t i = 0; i < kBlock / 2; ++i) {
        rows[2 * i] = hn::InterleaveLower(d, before[i], before[i + kBlock / 2]);
        rows[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kBlock / 2]);
      }
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock; ++i) hn::StoreU(rows[i], d, to + (first + i) * to_stride);
  }
}

// Between a register and `lines` runs of memory. Both sizes are at least a square's, and squares
// may overlap. It finishes a few runs before the next, for they may all lie in one set of the
// cache.
template <bool kIsGather, typename T>
void transpose(T* memory, int64_t stride, T* dense, int64_t lines, int64_t length) {
  for (int64_t line = 0; line < lines; line += kSide<T>) {
    // The runs are far apart, so no prefetcher of the processor's finds the next.
    for (int64_t ahead = line + kRowsAhead; ahead < line + kRowsAhead + kSide<T>; ++ahead) {
      for (int64_t at = 0; at < length; at += kCacheLine / sizeof(T))
        __builtin_prefetch(memory + ahead * stride + at, 0, 2);
    }
    for (int64_t at = 0; at < length; at += kSide<T>) {
      const int64_t i = std::min(line, lines - kSide<T>);
      const int64_t j = std::min(at, length - kSide<T>);
      kIsGather ? transpose_square(memory + i * stride + j, stride, dense + j * lines + i, lines)
                : transpose_square(dense + j * lines + i, lines, memory + i * stride + j, stride);
    }
  }
}

template <typename T>
bool is_transposed(const Transfer& transfer) {
  return transfer.row_bytes == sizeof(T) && std::min(transfer.rows, transfer.columns) >= kSide<T> &&
         transfer.offsets.data == nullptr && transfer.conditions.data == nullptr;
}

// Whether memory has two to four rows with their elements in turn, as pixels have their colours.
template <typename T>
bool is_interleaved(const Transfer& transfer) {
  return transfer.rows >= 2 && transfer.rows <= 4 && transfer.columns >= kLanes<T> &&
         transfer.row_bytes == sizeof(T) &&
         transfer.column_bytes == transfer.rows * transfer.row_bytes &&
         transfer.offsets.data == nullptr && transfer.conditions.data == nullptr;
}

template <typename T>
void interleave(const T* from, int64_t rows, int64_t columns, T* to) {
  const Tag<T> d;
  for (int64_t next = 0; next < columns; next += kLanes<T>) {
    const int64_t at = std::min(next, columns - kLanes<T>);
    const auto row = [&](int64_t i) HWY_ATTR { return hn::LoadU(d, from + i * columns + at); };
    if (rows == 2) hn::StoreInterleaved2(row(0), row(1), d, to + 2 * at);
    if (rows == 3) hn::StoreInterleaved3(row(0), row(1), row(2), d, to + 3 * at);
    if (rows == 4) hn::StoreInterleaved4(row(0), row(1), row(2), row(3), d, to + 4 * at);
  }
}

template <typename T>
void deinterleave(const T* from, int64_t rows, int64_t columns, T* to) {
  const Tag<T> d;
  for (int64_t next = 0; next < columns; next += kLanes<T>) {
    const int64_t at = std::min(next, columns - kLanes<T>);
    auto v = repeated<4>(hn::Zero(d));
    if (rows == 2) hn::LoadInterleaved2(d, from + 2 * at, v[0], v[1]);
    if (rows == 3) hn::LoadInterleaved3(d, from + 3 * at, v[0], v[1], v[2]);
    if (rows == 4) hn::LoadInterleaved4(d, from + 4 * at, v[0], v[1], v[2], v[3]);
#pragma GCC unroll 4
    for (int64_t i = 0; i < 4; ++i) {
      if (i < rows) hn::StoreU(v[i], d, to + i * columns + at);
    }
  }
}

template <typename T>
HWY_INLINE void copy_row(const T* from, int64_t count, T* to) {
  const Tag<T> d;
  if (count < kLanes<T>) return copy_few(from, count, to);
  const int64_t last = count - kLanes<T>;
  for (int64_t i = 0; i < last; i += kLanes<T>) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
  hn::StoreU(hn::LoadU(d, from + last), d, to + last);
}

// May run past the end, into the next row or the register's slack.
template <typename T>
HWY_INLINE void fill_row(T value, int64_t count, T* to) {
  // Apart from the loop, which may become a call to `memset`.
  hn::StoreU(hn::Set(Tag<T>(), value), Tag<T>(), to);
  for (int64_t i = kLanes<T>; i < count; i += kLanes<T>)
    hn::StoreU(hn::Set(Tag<T>(), value), Tag<T>(), to + i);
}

template <typename T>
HWY_INLINE void copy_strided(const T* from, int64_t step, int64_t count, T* to) {
  const Tag<T> d;
  if (step == 1) return copy_row(from, count, to);
  if (step != 2 || count <= kLanes<T>) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
    return;
  }
  const int64_t last = count - kLanes<T>;
  for (int64_t i = 0; i < last; i += kLanes<T>) {
    const auto low = hn::LoadU(d, from + 2 * i);
    hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, from + 2 * i + kLanes<T>), low), d, to + i);
  }
  // The last pair starts one element early, so that it ends with the last that is wanted.
  const T* early = from + 2 * last - 1;
  hn::StoreU(hn::ConcatOdd(d, hn::LoadU(d, early + kLanes<T>), hn::LoadU(d, early)), d, to + last);
}

HWY_INLINE bool all_hold(const int32_t* condition, int64_t count) {
  const Tag<int32_t> d;
  auto fails = hn::FirstN(d, 0);
  for (int64_t i = 0; i < count; i += kLanes<int32_t>) {
    const int64_t at = std::min(i, count - kLanes<int32_t>);
    fails = hn::Or(fails, hn::LoadU(d, condition + at) == hn::Zero(d));
  }
  return hn::AllFalse(d, fails);
}

/// Of a row's conditions: the first and the last that hold, and whether all between them do.
struct Holding {
  int64_t begin;
  int64_t end;
  bool is_whole;
};

HWY_INLINE Holding where_holds(const int32_t* condition, int64_t count) {
  int64_t begin = 0;
  int64_t end = count;
  while (begin < end && condition[begin] == 0) ++begin;
  while (begin < end && condition[end - 1] == 0) --end;
  return {begin, end, end - begin >= kLanes<int32_t> && all_hold(condition + begin, end - begin)};
}

// Padding fails its conditions only at the ends of a row, so the rest is one plain copy.
template <typename T>
HWY_INLINE void copy_where(const int32_t* condition, Holding holding, const T* from, int64_t step,
                           const int64_t* offset, int64_t count, T* to) {
  const auto [begin, end, is_whole] = holding;
  // These may run on, into what is written next.
  if (begin > 0) fill_row<T>(0, begin, to);
  if (end < count) fill_row<T>(0, count - end, to + end);
  if (offset == nullptr && is_whole)
    return copy_strided(from + begin * step, step, end - begin, to + begin);
  for (int64_t i = begin; i < end; ++i) {
    to[i] = condition[i] == 0 ? 0 : from[i * step + (offset != nullptr ? offset[i] : 0)];
  }
}

constexpr int64_t kRun = 16;

HWY_INLINE bool is_run(const int64_t* offset) {
  if (offset[kRun - 1] - offset[0] != kRun - 1) return false;
  const Tag<int64_t> d;
  auto strays = hn::Zero(d);
  auto wanted = hn::Iota(d, 0) + hn::Set(d, offset[0]);
  for (int64_t i = 0; i < kRun; i += kLanes<int64_t>, wanted += hn::Set(d, kLanes<int64_t>))
    strays = hn::Or(strays, hn::LoadU(d, offset + i) - wanted);
  return hn::AllTrue(d, strays == hn::Zero(d));
}

// Offsets often come in runs of neighbours, as those of a reflected or wrapped row do.
template <typename T>
HWY_INLINE void copy_from_offsets(const T* from, int64_t step, const int64_t* offset, int64_t count,
                                  T* to) {
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t end = std::min(first + kRun, count);
    if (step == 0 && end == first + kRun && is_run(offset + first)) {
      std::memcpy(to + first, from + offset[first], kRun * sizeof(T));
      continue;
    }
#pragma GCC unroll 4
    for (int64_t i = first; i < end; ++i) to[i] = from[i * step + offset[i]];
  }
}

// From rows that lie end to end. All between the first element that is wanted and the last exists,
// so it is one copy, after which the others are cleared.
template <typename T>
void gather_adjoining_rows(const Transfer& transfer, int64_t step) {
  const auto [rows, columns, dense, memory, row_bytes, column_bytes, offsets, conditions] =
      transfer;
  const auto* condition = row_of<const int32_t>(conditions, 0);
  const bool is_by_row = conditions.is_splat;
  const Holding holding = where_holds(condition, is_by_row ? rows : columns);
  const int64_t begin = holding.begin * (is_by_row ? columns : 1);
  const int64_t end =
      holding.end * (is_by_row ? columns : 1) + (is_by_row ? 0 : (rows - 1) * columns);
  auto* to = reinterpret_cast<T*>(dense);
  if (holding.begin < holding.end)
    copy_strided(reinterpret_cast<const T*>(memory) + begin * step, step, end - begin, to + begin);
  for (int64_t i = 0; i < (is_by_row ? rows : columns); ++i) {
    if (condition[i] != 0) continue;
    if (is_by_row) std::fill_n(to + i * columns, columns, 0);
    for (int64_t row = 0; row < rows && !is_by_row; ++row) to[row * columns + i] = 0;
  }
}

// A column at a time, for starting a row would cost more than its few elements.
template <typename T>
void gather_few_columns(const Transfer& transfer) {
  const auto [rows, columns, dense, memory, row_bytes, column_bytes, offsets, conditions] =
      transfer;
  for (int64_t column = 0; column < columns; ++column) {
    const std::byte* from = memory + column * column_bytes;
    T* to = reinterpret_cast<T*>(dense) + column;
    const int64_t own = conditions.is_splat ? 0 : column;
    for (int64_t row = 0; row < rows; ++row, from += row_bytes, to += columns) {
      const bool holds =
          conditions.data == nullptr || row_of<const int32_t>(conditions, row)[own] != 0;
      *to = holds ? *reinterpret_cast<const T*>(from) : 0;
    }
  }
}

template <typename T>
void gather(const Transfer& transfer) {
  const auto [rows, columns, dense, memory, row_bytes, column_bytes, offsets, conditions] =
      transfer;
  const int64_t step = column_bytes / static_cast<int64_t>(sizeof(T));
  auto* to = reinterpret_cast<T*>(dense);
  if (is_transposed<T>(transfer)) {
    return transpose<true>(reinterpret_cast<T*>(memory), step, to, columns, rows);
  }
  if (is_interleaved<T>(transfer))
    return deinterleave(reinterpret_cast<const T*>(memory), rows, columns, to);
  if ((step == 1 || step == 2) && row_bytes == columns * column_bytes && !offsets.data) {
    if (!conditions.data)
      return copy_strided(reinterpret_cast<const T*>(memory), step, rows * columns, to);
    if (rows > 1 && conditions.row_bytes == (conditions.is_splat ? sizeof(int32_t) : 0))
      return gather_adjoining_rows<T>(transfer, step);
  }
  if (columns <= 4 && !offsets.data) return gather_few_columns<T>(transfer);
  Holding holding{};
  for (int64_t row = 0; row < rows; ++row, to += columns) {
    const auto* from = reinterpret_cast<const T*>(memory + row * row_bytes);
    const auto* offset = row_of<const int64_t>(offsets, row);
    const auto* condition = row_of<const int32_t>(conditions, row);
    if (offsets.is_splat) from += *std::exchange(offset, nullptr);
    if (conditions.is_splat && *std::exchange(condition, nullptr) == 0) {
      fill_row<T>(0, columns, to);
    } else if (condition != nullptr) {
      if (row == 0 || conditions.row_bytes != 0) holding = where_holds(condition, columns);
      copy_where(condition, holding, from, step, offset, columns, to);
    } else if (offset != nullptr) {
      copy_from_offsets(from, step, offset, columns, to);
    } else if (step == 0) {
      fill_row(*from, columns, to);
    } else {
      copy_strided(from, step, columns, to);
    }
  }
}

template <typename T>
void scatter(const Transfer& transfer) {
  const int64_t rows = transfer.rows;
  const int64_t columns = transfer.columns;
  const int64_t step = transfer.column_bytes / static_cast<int64_t>(sizeof(T));
  const auto* from = reinterpret_cast<const T*>(transfer.dense);
  if (is_transposed<T>(transfer)) {
    return transpose<false>(reinterpret_cast<T*>(transfer.memory), step,
                            reinterpret_cast<T*>(transfer.dense), columns, rows);
  }
  if (is_interleaved<T>(transfer))
    return interleave(from, rows, columns, reinterpret_cast<T*>(transfer.memory));
  for (int64_t row = 0; row < rows; ++row, from += columns) {
    auto* to = reinterpret_cast<T*>(transfer.memory + row * transfer.row_bytes);
    if (step == 1) {
      copy_row(from, columns, to);
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i * step] = from[i];
    }
  }
}

template <typename T>
TransferRoutine mover(bool is_gather) {
  return is_gather ? gather<T> : scatter<T>;
}

}  // namespace

bool copy_if_below(const int64_t* indices, int64_t count, int64_t bound, int64_t* to) {
  const Tag<int64_t> d;
  if (count < kLanes<int64_t>) return false;
  // A sign bit comes from an index that is negative, or from its distance to the last.
  auto signs = hn::Zero(d);
  for (int64_t i = 0; i < count; i += kLanes<int64_t>) {
    const int64_t at = std::min(i, count - kLanes<int64_t>);
    const auto index = hn::LoadU(d, indices + at);
    signs = hn::Or(signs, hn::Or(index, hn::Set(d, bound - 1) - index));
    hn::StoreU(index, d, to + at);
  }
  return hn::AllFalse(d, signs < hn::Zero(d));
}

TransferRoutine find_mover(size_t bytes, bool is_gather) {
  if (bytes == 1) return mover<uint8_t>(is_gather);
  if (bytes == 2) return mover<uint16_t>(is_gather);
  return bytes == 4 ? mover<uint32_t>(is_gather) : mover<uint64_t>(is_gather);
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_mover);
HWY_EXPORT(copy_if_below);

bool copy_plain_indices(const int64_t* indices, int64_t count, int64_t extent, int64_t* to) {
  return HWY_DYNAMIC_DISPATCH(copy_if_below)(indices, count, extent, to);
}

TransferRoutine find_gather(size_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(find_mover)(element_bytes, true);
}

TransferRoutine find_scatter(size_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(find_mover)(element_bytes, false);
}

}  // namespace onnxfuse::backend::cpu
#endif
