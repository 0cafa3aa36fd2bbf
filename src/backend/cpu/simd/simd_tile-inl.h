// Loads and stores of every stored type, and the loop of an elementwise routine. Highway includes
// this once for each instruction set, hence the toggling guard.
#if defined(ONNXFUSE_SIMD_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_SIMD_TILE_INL_H
#undef ONNXFUSE_SIMD_TILE_INL_H
#else
#define ONNXFUSE_SIMD_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "backend/cpu/simd/routines.h"
#include "backend/cpu/simd/scalar_math.h"
#include "core/fail.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::ScalableTag<T>;

template <typename T>
using Vector = hn::Vec<Tag<T>>;

template <typename T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

// Stored types whose bits are not those of a C++ number.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// The type in which `T` is loaded: itself, or float for a half.
template <typename T>
using Wide = std::conditional_t<kIsHalf<T>, float, T>;

/// A constant with the lanes of `like`.
template <typename V>
HWY_INLINE V splat(V /*like*/, hn::TFromV<V> value) {
  return hn::Set(hn::DFromV<V>(), value);
}

/// Unlike `fill`, which may become a `memset`, this leaves them in registers.
template <size_t kCount, typename V>
HWY_INLINE std::array<V, kCount> repeated(V v) {
  std::array<V, kCount> all;
#pragma GCC unroll 32
  for (V& each : all) each = v;
  return all;
}

template <typename To, typename V>
HWY_INLINE auto bits_as(V v) {
  return hn::BitCast(hn::Rebind<To, hn::DFromV<V>>(), v);
}

// Highway's conversions of float16 mishandle infinities and NaN where the processor lacks them.
inline constexpr bool kHasFloat16Conversion = HWY_TARGET <= HWY_AVX2 || HWY_ARCH_ARM_A64 != 0;

template <typename D, typename T>
HWY_INLINE hn::Vec<D> load(D d, const T* from) {
  if constexpr (!kIsHalf<T>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<T, Float16> && kHasFloat16Conversion) {
    const hn::Rebind<hwy::float16_t, D> half;
    return hn::PromoteTo(d, hn::LoadU(half, reinterpret_cast<const hwy::float16_t*>(from)));
  } else {
    const auto stored =
        hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from));
    const auto bits = hn::ShiftLeft<16>(hn::PromoteTo(hn::Rebind<uint32_t, D>(), stored));
    if constexpr (std::is_same_v<T, BFloat16>) return hn::BitCast(d, bits);
    const auto size =
        hn::BitCast(d, hn::ShiftRight<4>(hn::ShiftLeft<1>(bits))) * hn::Set(d, 0x1p112F);
    const auto special = hn::IfThenElseZero(size >= hn::Set(d, 65536), hn::Inf(d));
    return hn::CopySignToAbs(hn::Or(size, special), hn::BitCast(d, bits));
  }
}

/// The bits of the nearest half, ties to even, in the low part of each lane.
template <typename T, typename V>
HWY_INLINE auto half_bits(V v) {
  const auto bits = bits_as<uint32_t>(v);
  const hn::DFromV<decltype(bits)> du;
  const auto is_nan = hn::RebindMask(du, hn::IsNaN(v));
  if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bias = hn::And(hn::ShiftRight<16>(bits), splat(bits, 1)) + splat(bits, 0x7FFF);
    return hn::IfThenElse(is_nan, splat(bits, 0x7FC0), hn::ShiftRight<16>(bits + bias));
  } else {
    // Adding a power of two 13 places higher leaves just the digits that a float16 keeps.
    const V size = hn::Min(hn::Abs(v), splat(v, 65536));
    const V power = hn::And(hn::Max(size, splat(v, 0x1p-14F)), hn::Inf(hn::DFromV<V>()));
    const auto digits =
        hn::And(bits_as<uint32_t>(size + power * splat(v, 8192)), splat(bits, 0xFFF));
    const auto exponent = hn::ShiftRight<13>(bits_as<uint32_t>(power)) - splat(bits, 113 << 10);
    const auto sign = hn::And(hn::ShiftRight<16>(bits), splat(bits, 0x8000));
    return hn::IfThenElse(is_nan, splat(bits, 0x7E00), hn::Or(sign, exponent + digits));
  }
}

template <typename D, typename T>
HWY_INLINE void store(hn::Vec<D> v, D d, T* to) {
  if constexpr (!kIsHalf<T>) {
    hn::StoreU(v, d, to);
  } else if constexpr (std::is_same_v<T, Float16> && kHasFloat16Conversion) {
    const hn::Rebind<hwy::float16_t, D> half;
    hn::StoreU(hn::DemoteTo(half, v), half, reinterpret_cast<hwy::float16_t*>(to));
  } else {
    const hn::Rebind<uint16_t, D> half;
    hn::StoreU(hn::TruncateTo(half, half_bits<T>(v)), half, reinterpret_cast<uint16_t*>(to));
  }
}

template <typename T>
HWY_INLINE T* row_of(const Strip& strip, int64_t row) {
  return reinterpret_cast<T*>(strip.data + row * strip.row_bytes);
}

/// Copies fewer elements than fill a vector, touching nothing beyond them.
template <typename T>
HWY_INLINE void copy_few(const T* from, int64_t count, T* to) {
  using Bits = hwy::UnsignedFromSize<sizeof(T)>;
  hn::SafeCopyN(count, Tag<Bits>(), reinterpret_cast<const Bits*>(from),
                reinterpret_cast<Bits*>(to));
}

/// Each row of an operand in turn, as whole vectors. A splat is spread over one vector, which is
/// read again and again.
template <typename T, int64_t kCount>
class RowReader {
 public:
  HWY_INLINE RowReader(Strip strip, T* spare)
      : strip_(strip), spare_(spare), mask_(strip.is_splat ? 0 : -1) {}

  HWY_INLINE void seek(int64_t row, int64_t columns) {
    data_ = row_of<const T>(strip_, row);
    if (!strip_.is_splat && columns >= kCount) return;
    if (strip_.is_splat) {
      using Bits = hwy::UnsignedFromSize<sizeof(T)>;
      Bits bits = 0;
      hwy::CopyBytes<sizeof(T)>(data_, &bits);
      hn::Store(hn::Set(Tag<Bits>(), bits), Tag<Bits>(), reinterpret_cast<Bits*>(spare_));
    } else {
      hn::Store(hn::Zero(Tag<uint8_t>()), Tag<uint8_t>(), reinterpret_cast<uint8_t*>(spare_));
      copy_few(data_, columns, spare_);
    }
    data_ = spare_;
  }

  HWY_INLINE auto operator[](int64_t column) const {
    return load(hn::CappedTag<Wide<T>, kCount>(), data_ + (column & mask_));
  }

 private:
  Strip strip_;
  T* spare_;
  int64_t mask_;
  const T* data_ = nullptr;
};

template <auto kFunction, typename Out, int64_t kCount, typename... Readers>
HWY_INLINE void map_row(Out* out, int64_t columns, Ahead& ahead, const Readers&... in) {
  const hn::CappedTag<Wide<Out>, kCount> d;
  int64_t column = 0;
  const int64_t step = ahead.step * kCount / Ahead::kElements;
  for (; column + 2 * kCount <= columns; column += 2 * kCount, ahead.data += 2 * step) {
    __builtin_prefetch(ahead.data, 0, 2);
    __builtin_prefetch(ahead.data + step, 0, 2);
    const auto first = kFunction(in[column]...);
    const auto second = kFunction(in[column + kCount]...);
    store(first, d, out + column);
    store(second, d, out + column + kCount);
  }
  // The last vector overlaps the one before it, if there is one.
  alignas(kVectorBytes) std::array<Out, kLanes<uint8_t> / sizeof(Out)> spare;
  for (; column < columns; column += kCount, ahead.data += step) {
    const int64_t at = std::max<int64_t>(std::min(column, columns - kCount), 0);
    store(kFunction(in[at]...), d, columns < kCount ? spare.data() : out + at);
  }
  if (columns < kCount) copy_few(spare.data(), columns, out);
}

template <auto kFunction, typename Out, typename... In, size_t... kIndex>
HWY_INLINE void map_rows(const Tile& tile, std::index_sequence<kIndex...> /*operands*/) {
  constexpr int64_t kCount = std::min({kLanes<Wide<Out>>, kLanes<Wide<In>>...});
  alignas(kVectorBytes) std::array<std::array<std::byte, kVectorBytes>, sizeof...(In)> spares;
  // Copies, for the compiler would reload the tile after every store.
  auto [rows, columns, out, in, ahead] = tile;
  std::tuple readers{
      RowReader<In, kCount>(in[kIndex], reinterpret_cast<In*>(spares[kIndex].data()))...};
  for (int64_t row = 0; row < rows; ++row) {
    (std::get<kIndex>(readers).seek(row, columns), ...);
    map_row<kFunction, Out, kCount>(row_of<Out>(out, row), columns, ahead,
                                    std::get<kIndex>(readers)...);
  }
}

/// The routine that applies a function of vectors. They all have as many lanes as the widest type.
template <auto kFunction, typename Out, typename... In>
void map_vectors(const Tile& tile) {
  map_rows<kFunction, Out, In...>(tile, std::index_sequence_for<In...>());
}

/// The routine that applies a function of scalars, for what processors cannot do on vectors.
template <auto kFunction, typename Out, typename... In>
void map_lanes(const Tile& tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    Out* out = row_of<Out>(tile.out, row);
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      for (int64_t column = 0; column < tile.columns; ++column) {
        out[column] = kFunction(
            row_of<const In>(tile.in[kIndex], row)[tile.in[kIndex].is_splat ? 0 : column]...);
      }
    }(std::index_sequence_for<In...>());
  }
}

// These give NaN if either operand is NaN. The instructions of x86 do so only for the second.

template <typename V>
HWY_INLINE V maximum(V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IfThenElse(hn::IsNaN(a), a, hn::Max(a, b));
  } else {
    return hn::Max(a, b);
  }
}

template <typename V>
HWY_INLINE V minimum(V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IfThenElse(hn::IsNaN(a), a, hn::Min(a, b));
  } else {
    return hn::Min(a, b);
  }
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
