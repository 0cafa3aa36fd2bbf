#include "backend/cpu/simd/routines.h"
#include "core/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/conversion.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

// A vector of `T` with as many lanes as fit when `Other` is there too.
template <typename T, typename Other>
using Beside = hn::Vec<hn::CappedTag<T, std::min(kLanes<T>, kLanes<Other>)>>;

template <typename To, typename From>
HWY_INLINE Beside<To, From> convert(Beside<From, To> v) {
  const hn::DFromV<Beside<To, From>> to;
  if constexpr (std::is_same_v<To, From>) {
    return v;
  } else if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
    using ToBits = std::make_unsigned_t<To>;
    if constexpr (sizeof(To) < sizeof(From)) {
      const auto bits = bits_as<std::make_unsigned_t<From>>(v);
      return hn::BitCast(to, hn::TruncateTo(hn::Rebind<ToBits, decltype(to)>(), bits));
    } else {
      using Extended = std::conditional_t<std::is_signed_v<From>, std::make_signed_t<To>, ToBits>;
      return hn::BitCast(to, hn::PromoteTo(hn::Rebind<Extended, decltype(to)>(), v));
    }
  } else {
    // Highway's conversions to integers saturate, but leave NaN unspecified.
    if constexpr (std::is_integral_v<To>) v = hn::IfThenZeroElse(hn::IsNaN(v), v);
    if constexpr (sizeof(To) > sizeof(From)) return hn::PromoteTo(to, v);
    if constexpr (sizeof(To) < sizeof(From)) return hn::DemoteTo(to, v);
    if constexpr (sizeof(To) == sizeof(From)) return hn::ConvertTo(to, v);
  }
}

template <typename To>
HWY_INLINE Beside<To, float> saturate(Vector<float> v) {
  return hn::DemoteTo(hn::Rebind<To, Tag<float>>(), convert<int32_t, float>(v));
}

HWY_INLINE Vector<int32_t> load_bools(Beside<uint8_t, int32_t> bytes) {
  return hn::PromoteTo(Tag<int32_t>(), hn::Min(bytes, splat(bytes, 1)));
}

// Only AVX-512 has instructions between floats and 64-bit integers, and Highway exposes few.
template <typename To, typename From>
To convert_lane(From value) {
  if constexpr (std::is_integral_v<To>) {
    constexpr auto kSafe = static_cast<From>(0x1p62);
    if (value > (std::is_signed_v<To> ? -kSafe : 0) && value < kSafe) return static_cast<To>(value);
    return static_cast<To>(real_to_integer(dtype_of<To>(), value));
  } else {
    return static_cast<To>(value);
  }
}

template <typename To, typename From>
constexpr Routine kConvert = map_vectors<convert<Wide<To>, Wide<From>>, To, From>;

template <typename To, typename From>
Routine between_compute_types() {
  constexpr bool kFromLong = std::is_integral_v<From> && sizeof(From) == 8;
  constexpr bool kToLong = std::is_integral_v<To> && sizeof(To) == 8;
  if constexpr (kFromLong && kToLong) {
    return kConvert<int64_t, int64_t>;
  } else if constexpr ((kFromLong && std::is_floating_point_v<To>) ||
                       (kToLong && std::is_floating_point_v<From>)) {
    return map_lanes<convert_lane<To, From>, To, From>;
  } else {
    return kConvert<To, From>;
  }
}

Routine find_widening(DType from) {
  switch (from) {
    case DType::Float16:
      return kConvert<float, Float16>;
    case DType::BFloat16:
      return kConvert<float, BFloat16>;
    case DType::Bool:
      return map_vectors<load_bools, int32_t, uint8_t>;
    case DType::Int8:
      return kConvert<int32_t, int8_t>;
    case DType::Int16:
      return kConvert<int32_t, int16_t>;
    case DType::UInt16:
      return kConvert<int32_t, uint16_t>;
    case DType::UInt32:
      return kConvert<int64_t, uint32_t>;
    default:
      return kConvert<int32_t, uint8_t>;
  }
}

Routine find_narrowing(DType to) {
  if (to == DType::Float16) return kConvert<Float16, float>;
  if (to == DType::BFloat16) return kConvert<BFloat16, float>;
  if (to == DType::UInt32) return kConvert<int32_t, int64_t>;
  return size_of(to) == 2 ? kConvert<uint16_t, int32_t> : kConvert<uint8_t, int32_t>;
}

}  // namespace

Routine find_saturator(DType to) {
  if (to == DType::Int8) return map_vectors<saturate<int8_t>, int8_t, float>;
  if (to == DType::Int16) return map_vectors<saturate<int16_t>, int16_t, float>;
  return to == DType::UInt8 ? map_vectors<saturate<uint8_t>, uint8_t, float>
                            : map_vectors<saturate<uint16_t>, uint16_t, float>;
}

Routine find_converter(DType from, DType to) {
  if (from != compute_type(from)) return find_widening(from);
  if (to != compute_type(to)) return find_narrowing(to);
  return with_compute_type(from, [to]<typename From>(From) {
    return with_compute_type(to, []<typename To>(To) { return between_compute_types<To, From>(); });
  });
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_converter);
HWY_EXPORT(find_saturator);

Routine find_saturation(DType to) { return HWY_DYNAMIC_DISPATCH(find_saturator)(to); }

Routine find_conversion(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(find_converter)(from, to);
}

}  // namespace onnxfuse::backend::cpu
#endif
