#include <cstring>

#include "backend/cpu/simd/routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/transfer.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/transposition-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

// A transposition prefetches whichever is further.
constexpr int64_t kLinesAhead = 32;
constexpr int64_t kBytesAhead = 2048;

template <bool kIsGather, typename T>
HWY_INLINE void transpose(const Transposition& matrix) {
  Transposer<kIsGather, T>{{reinterpret_cast<T*>(matrix.memory), matrix.stride},
                           {reinterpret_cast<T*>(matrix.turned), matrix.turned_stride},
                           matrix.lines,
                           matrix.length,
                           matrix.ahead}
      .run();
}

// Whether the columns are lines of memory: long ones, or else ones that do not overlap.
template <typename T>
bool is_transposed(const Transfer& transfer) {
  const int64_t shortest = std::min(transfer.rows, transfer.columns);
  return transfer.row_bytes == sizeof(T) && transfer.offsets.data == nullptr &&
         transfer.conditions.data == nullptr &&
         (shortest >= kSide<T> ||
          (shortest > 1 && transfer.column_bytes >= transfer.rows * transfer.row_bytes));
}

template <bool kIsGather, typename T>
void transpose_tile(const Transfer& transfer) {
  constexpr int64_t kWidth = sizeof(T);
  const int64_t stride = transfer.column_bytes / kWidth;
  const bool is_close = stride > 0 && kLinesAhead * transfer.column_bytes < kBytesAhead;
  const int64_t along = is_close ? kBytesAhead / kWidth : kLinesAhead * stride;
  transpose<kIsGather, T>({transfer.columns, transfer.rows, transfer.memory, stride, transfer.dense,
                           transfer.columns,
                           transfer.ahead != 0 ? transfer.ahead / kWidth : along});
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
  const auto [rows, columns, dense, memory, row_bytes, column_bytes, offsets, conditions, ahead] =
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

// Doubles what it has, so that even a short row is copied in whole vectors.
template <typename T>
void repeat_row(const T* from, int64_t rows, int64_t columns, T* to) {
  copy_row(from, columns, to);
  for (int64_t done = columns; done < rows * columns; done *= 2)
    copy_row(to, std::min(done, rows * columns - done), to + done);
}

// Fills each row with an element of its own. A store runs on into the next row, or into the slack.
template <typename T, int64_t kCount, int64_t kStores>
void repeat_column(const T* from, int64_t rows, int64_t columns, T* to) {
  const hn::CappedTag<T, kCount> d;
#pragma GCC unroll 4
  for (int64_t row = 0; row < rows; ++row, to += columns) {
    const auto value = hn::Set(d, from[row]);
    for (int64_t i = 0; i < kStores; ++i) hn::StoreU(value, d, to + i * kCount);
  }
}

// Each as a whole vector, which runs on into later rows on both sides. The last few have none.
template <typename T, int64_t kCount>
void gather_short_rows(const Transfer& transfer) {
  const hn::CappedTag<T, kCount> d;
  const int64_t rows = transfer.rows;
  const int64_t columns = transfer.columns;
  const Matrix<T> from{reinterpret_cast<T*>(transfer.memory),
                       transfer.row_bytes / static_cast<int64_t>(sizeof(T))};
  const Matrix<T> to{reinterpret_cast<T*>(transfer.dense), columns};
  const int64_t followed = rows - ceil_div(kCount - columns, from.stride);
  int64_t row = 0;
  for (; row < followed; ++row) {
    __builtin_prefetch(from.row(row + 4 * kLinesAhead), 0, 2);
    hn::StoreU(hn::LoadU(d, from.row(row)), d, to.row(row));
  }
  for (; row < rows; ++row) copy_row(from.row(row), columns, to.row(row));
}

// A column at a time, for starting a row would cost more than its few elements.
template <typename T>
void gather_few_columns(const Transfer& transfer) {
  const auto [rows, columns, dense, memory, row_bytes, column_bytes, offsets, conditions, ahead] =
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
  const auto [rows, columns, dense, memory, row_bytes, column_bytes, offsets, conditions, ahead] =
      transfer;
  const int64_t step = column_bytes / static_cast<int64_t>(sizeof(T));
  auto* to = reinterpret_cast<T*>(dense);
  if (row_bytes == 0 && step == 1 && !offsets.data && !conditions.data)
    return repeat_row(reinterpret_cast<const T*>(memory), rows, columns, to);
  if (step == 0 && row_bytes == sizeof(T) && columns <= 2 * kLanes<T> && !offsets.data &&
      !conditions.data) {
    const auto repeat = columns <= kBlock<T>   ? repeat_column<T, kBlock<T>, 1>
                        : columns <= kLanes<T> ? repeat_column<T, kLanes<T>, 1>
                                               : repeat_column<T, kLanes<T>, 2>;
    return repeat(reinterpret_cast<const T*>(memory), rows, columns, to);
  }
  if (is_transposed<T>(transfer)) return transpose_tile<true, T>(transfer);
  if ((step == 1 || step == 2) && row_bytes == columns * column_bytes && !offsets.data) {
    if (!conditions.data)
      return copy_strided(reinterpret_cast<const T*>(memory), step, rows * columns, to);
    if (rows > 1 && conditions.row_bytes == (conditions.is_splat ? sizeof(int32_t) : 0))
      return gather_adjoining_rows<T>(transfer, step);
  }
  if (step == 1 && columns < kLanes<T> && row_bytes > 0 && !offsets.data && !conditions.data)
    return columns <= kBlock<T> ? gather_short_rows<T, kBlock<T>>(transfer)
                                : gather_short_rows<T, kLanes<T>>(transfer);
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
  if (is_transposed<T>(transfer)) return transpose_tile<false, T>(transfer);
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

template <typename T>
TransposeRoutine transposer(bool is_gather) {
  return is_gather ? transpose<true, T> : transpose<false, T>;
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

TransposeRoutine find_transposer(size_t bytes, bool is_gather) {
  if (bytes == 1) return transposer<uint8_t>(is_gather);
  if (bytes == 2) return transposer<uint16_t>(is_gather);
  return bytes == 4 ? transposer<uint32_t>(is_gather) : transposer<uint64_t>(is_gather);
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_mover);
HWY_EXPORT(find_transposer);
HWY_EXPORT(copy_if_below);

bool copy_plain_indices(const int64_t* indices, int64_t count, int64_t extent, int64_t* to) {
  return HWY_DYNAMIC_DISPATCH(copy_if_below)(indices, count, extent, to);
}

TransferRoutine find_gather(size_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(find_mover)(element_bytes, true);
}

TransposeRoutine find_transposition(size_t element_bytes, bool is_gather) {
  return HWY_DYNAMIC_DISPATCH(find_transposer)(element_bytes, is_gather);
}

TransferRoutine find_scatter(size_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(find_mover)(element_bytes, false);
}

}  // namespace onnxfuse::backend::cpu
#endif
