#include "backend/cpu/simd/transcendental.h"
#include "ir/scalar.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/elementwise.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;

template <Op kOp, typename T, typename V = Vector<T>>
HWY_INLINE V unary(V a) {
  if constexpr (kOp == Op::Neg && std::is_floating_point_v<T>) return hn::Neg(a);
  if constexpr (kOp == Op::Neg) return splat(a, 0) - a;
  if constexpr (kOp == Op::Abs && std::is_signed_v<T>) return hn::Abs(a);
  if constexpr (kOp == Op::Floor) return hn::Floor(a);
  if constexpr (kOp == Op::Ceil) return hn::Ceil(a);
  if constexpr (kOp == Op::Round) return hn::Round(a);
  if constexpr (kOp == Op::Sqrt) return hn::Sqrt(a);
  return a;
}

template <Op kOp, typename T, typename V = Vector<T>>
HWY_INLINE V binary(V a, V b) {
  if constexpr (kOp == Op::Add) return a + b;
  if constexpr (kOp == Op::Sub) return a - b;
  if constexpr (kOp == Op::Mul) return a * b;
  if constexpr (kOp == Op::Div) return a / b;
  if constexpr (kOp == Op::Max) return maximum(a, b);
  if constexpr (kOp == Op::Min) return minimum(a, b);
  if constexpr (kOp == Op::And) return hn::And(a, b);
  if constexpr (kOp == Op::Or) return hn::Or(a, b);
  if constexpr (kOp == Op::Xor) return hn::Xor(a, b);
  if constexpr (kOp == Op::ShiftLeft || kOp == Op::ShiftRight) {
    using Bits = std::make_unsigned_t<T>;
    const auto x = bits_as<Bits>(a);
    const auto count = bits_as<Bits>(b);
    const auto shifted = kOp == Op::ShiftLeft ? x << count : x >> count;
    return bits_as<T>(hn::IfThenElseZero(count < splat(count, 8 * sizeof(T)), shifted));
  }
}

template <typename T, typename V = Vector<T>>
HWY_INLINE V multiply_add(V a, V b, V c) {
  return hn::MulAdd(a, b, c);
}

template <Op kInner, Op kOuter, typename V = Vector<float>>
HWY_INLINE V both(V a, V b, V c) {
  return binary<kOuter, float>(binary<kInner, float>(a, b), c);
}

// Bools, with as many lanes as a vector of `T` has.
template <typename T>
using Bools = hn::Vec<hn::Rebind<int32_t, Tag<T>>>;

template <Op kOp, typename T, typename V = Vector<T>>
HWY_INLINE Bools<T> compare(V a, V b) {
  auto holds = a == b;
  if constexpr (kOp == Op::Less) holds = a < b;
  if constexpr (kOp == Op::LessEqual && std::is_floating_point_v<T>) holds = a <= b;
  if constexpr (kOp == Op::LessEqual && std::is_integral_v<T>) holds = hn::Not(b < a);
  const hn::RebindToUnsigned<Tag<T>> bits;
  const auto ones = hn::IfThenElseZero(hn::RebindMask(bits, holds), hn::Set(bits, 1));
  if constexpr (sizeof(T) == 4) {
    return bits_as<int32_t>(ones);
  } else {
    return bits_as<int32_t>(hn::TruncateTo(hn::Rebind<uint32_t, Tag<T>>(), ones));
  }
}

template <typename T, typename V = Vector<T>>
HWY_INLINE V choose(Bools<T> condition, V a, V b) {
  if constexpr (sizeof(T) == 4) {
    return hn::IfThenElse(condition == splat(condition, 0), b, a);
  } else {
    return hn::IfThenElse(hn::PromoteTo(Tag<T>(), condition) == splat(a, 0), b, a);
  }
}

template <typename T>
T divide(T a, T b) {
  if (std::cmp_equal(b, -1)) return static_cast<T>(-static_cast<uint64_t>(a));
  return b == 0 ? 0 : a / b;
}

template <typename T>
T remainder(T a, T b) {
  return b == 0 || std::cmp_equal(b, -1) ? 0 : a % b;
}

template <typename T>
T power(T base, T exponent) {
  return static_cast<T>(ir::integer_power(base, exponent));
}

template <Op kOp, typename T>
constexpr Routine kUnary = map_vectors<unary<kOp, T>, T, T>;

template <Op kOp, typename T>
constexpr Routine kBinary = map_vectors<binary<kOp, T>, T, T, T>;

template <Op kOp, typename T>
constexpr Routine kCompare = map_vectors<compare<kOp, T>, int32_t, T, T>;

template <std::floating_point T>
Routine find_particular(Op op) {
  switch (op) {
    case Op::Div:
      return kBinary<Op::Div, T>;
    case Op::MulAdd:
      return map_vectors<multiply_add<T>, T, T, T, T>;
    case Op::Floor:
      return kUnary<Op::Floor, T>;
    case Op::Ceil:
      return kUnary<Op::Ceil, T>;
    case Op::Round:
      return kUnary<Op::Round, T>;
    case Op::Sqrt:
      return kUnary<Op::Sqrt, T>;
    default:
      return find_transcendental(op, dtype_of<T>());
  }
}

template <std::integral T>
Routine find_particular(Op op) {
  using Bits = std::make_signed_t<T>;
  switch (op) {
    case Op::Div:
      return map_lanes<divide<T>, T, T, T>;
    case Op::Rem:
      return map_lanes<remainder<T>, T, T, T>;
    case Op::Pow:
      return map_lanes<power<T>, T, T, T>;
    case Op::And:
      return kBinary<Op::And, Bits>;
    case Op::Or:
      return kBinary<Op::Or, Bits>;
    case Op::Xor:
      return kBinary<Op::Xor, Bits>;
    case Op::ShiftLeft:
      return kBinary<Op::ShiftLeft, Bits>;
    case Op::ShiftRight:
      return kBinary<Op::ShiftRight, Bits>;
    default:
      internal_error(fmt::format("no routine for {} of integers", traits(op).name));
  }
}

template <typename T>
Routine find_for(Op op) {
  // Where the sign makes no difference, uint64 shares the routines of int64.
  using Same = std::conditional_t<std::is_unsigned_v<T>, int64_t, T>;
  using Bits = hwy::SignedFromSize<sizeof(T)>;
  switch (op) {
    case Op::Neg:
      return kUnary<Op::Neg, Same>;
    case Op::Abs:
      return kUnary<Op::Abs, T>;
    case Op::Add:
      return kBinary<Op::Add, Same>;
    case Op::Sub:
      return kBinary<Op::Sub, Same>;
    case Op::Mul:
      return kBinary<Op::Mul, Same>;
    case Op::Max:
      return kBinary<Op::Max, T>;
    case Op::Min:
      return kBinary<Op::Min, T>;
    case Op::Equal:
      return kCompare<Op::Equal, Same>;
    case Op::Less:
      return kCompare<Op::Less, T>;
    case Op::LessEqual:
      return kCompare<Op::LessEqual, T>;
    case Op::Select:
      return map_vectors<choose<Bits>, Bits, int32_t, Bits, Bits>;
    default:
      return find_particular<T>(op);
  }
}

template <Op kInner>
Routine find_after(Op outer) {
  if (outer == Op::Add) return map_vectors<both<kInner, Op::Add>, float, float, float, float>;
  if (outer == Op::Mul) return map_vectors<both<kInner, Op::Mul>, float, float, float, float>;
  if (outer == Op::Div) return map_vectors<both<kInner, Op::Div>, float, float, float, float>;
  if (outer == Op::Max) return map_vectors<both<kInner, Op::Max>, float, float, float, float>;
  return nullptr;
}

HWY_INLINE Vector<float> rounded_quotient(Vector<float> a, Vector<float> b) {
  return hn::Round(a / b);
}

}  // namespace

Routine find_both(Op inner, Op outer) {
  if (inner == Op::Div && outer == Op::Round)
    return map_vectors<rounded_quotient, float, float, float>;
  if (inner == Op::Max && outer == Op::Min)
    return map_vectors<both<Op::Max, Op::Min>, float, float, float, float>;
  if (inner == Op::Max && outer == Op::Max)
    return map_vectors<both<Op::Max, Op::Max>, float, float, float, float>;
  if (inner == Op::Add) return find_after<Op::Add>(outer);
  if (inner == Op::Sub) return find_after<Op::Sub>(outer);
  return inner == Op::Mul ? find_after<Op::Mul>(outer) : nullptr;
}

Routine find_elementwise(Op op, DType type) {
  return with_compute_type(type, [op]<typename T>(T) { return find_for<T>(op); });
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }
int64_t target_bytes() { return kLanes<uint8_t>; }

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_elementwise);
HWY_EXPORT(find_both);
HWY_EXPORT(target_name);
HWY_EXPORT(target_bytes);

Routine find_map(ir::Op op, DType type) { return HWY_DYNAMIC_DISPATCH(find_elementwise)(op, type); }
Routine find_pair(ir::Op inner, ir::Op outer) {
  return HWY_DYNAMIC_DISPATCH(find_both)(inner, outer);
}
const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }
int64_t vector_bytes() { return HWY_DYNAMIC_DISPATCH(target_bytes)(); }

}  // namespace onnxfuse::backend::cpu
#endif
