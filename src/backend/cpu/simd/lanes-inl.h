// The words in which the float32 functions are written. On `Computed` lanes they run, and on
// `Recorded` ones they write a program for the fused loops, which so have the routines' bits.
#if defined(ONNXFUSE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_LANES_INL_H
#undef ONNXFUSE_LANES_INL_H
#else
#define ONNXFUSE_LANES_INL_H
#endif

#include <bit>

#include "backend/cpu/simd/lane_program.h"
#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

using Floats = Vector<float>;

HWY_INLINE Floats floats(float value) { return hn::Set(Tag<float>(), value); }

template <typename T>
HWY_NOINLINE void patch_lanes(T* results, const T* is_good, const T* x, T (*exact)(T)) {
  for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
    if (is_good[lane] == 0) results[lane] = exact(x[lane]);
  }
}

/// Replaces the lanes of `result` that are not good by the C library's value. They are rare.
template <typename V, typename T = hn::TFromV<V>>
HWY_INLINE V patched(V result, hn::Mask<Tag<T>> is_good, V x, T (*exact)(T)) {
  const Tag<T> d;
  if (HWY_LIKELY(hn::AllTrue(d, is_good))) return result;
  std::array<std::array<T, kLanes<T>>, 3> lanes;
  hn::StoreU(result, d, lanes[0].data());
  hn::StoreU(hn::IfThenElseZero(is_good, splat(x, 1)), d, lanes[1].data());
  hn::StoreU(x, d, lanes[2].data());
  patch_lanes(lanes[0].data(), lanes[1].data(), lanes[2].data(), exact);
  return hn::LoadU(d, lanes[0].data());
}

/// A constant, by its bits.
struct Pattern {
  uint32_t bits;
};

struct Computed {
  HWY_INLINE Computed(Floats lanes) : lanes(lanes) {}
  HWY_INLINE Computed(float value) : lanes(floats(value)) {}
  HWY_INLINE Computed(Pattern pattern)
      : lanes(bits_as<float>(hn::Set(Tag<uint32_t>(), pattern.bits))) {}

  Floats lanes;
};

template <LaneOp kOp>
HWY_INLINE Computed apply(Computed first, Computed second = 0.0F, Computed third = 0.0F) {
  using enum LaneOp;
  const Tag<float> d;
  const Floats a = first.lanes;
  const Floats b = second.lanes;
  if constexpr (kOp == Add) return a + b;
  if constexpr (kOp == Sub) return a - b;
  if constexpr (kOp == Mul) return a * b;
  if constexpr (kOp == Div) return a / b;
  if constexpr (kOp == MulAdd) return hn::MulAdd(a, b, third.lanes);
  if constexpr (kOp == Min) return HWY_ARCH_X86 != 0 ? hn::Min(a, b) : hn::IfThenElse(a < b, a, b);
  if constexpr (kOp == Max) return HWY_ARCH_X86 != 0 ? hn::Max(a, b) : hn::IfThenElse(b < a, a, b);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (kOp == Scale) return Floats{_mm512_scalef_ps(a.raw, b.raw)};
#endif
  if constexpr (kOp == Less) return hn::VecFromMask(d, a < b);
  if constexpr (kOp == Equal) return hn::VecFromMask(d, a == b);
  if constexpr (kOp == Choose) return hn::IfVecThenElse(a, b, third.lanes);
  if constexpr (kOp == And) return hn::And(a, b);
  if constexpr (kOp == AndNot) return hn::AndNot(a, b);
  if constexpr (kOp == Or) return hn::Or(a, b);
  if constexpr (kOp == Xor) return hn::Xor(a, b);
  if constexpr (kOp == AddBits) return bits_as<float>(bits_as<int32_t>(a) + bits_as<int32_t>(b));
  if constexpr (kOp == SubBits) return bits_as<float>(bits_as<int32_t>(a) - bits_as<int32_t>(b));
  if constexpr (kOp == ToFloat) return hn::ConvertTo(d, bits_as<int32_t>(a));
}

template <int kBits>
HWY_INLINE Computed shift_left(Computed x) {
  return bits_as<float>(hn::ShiftLeft<kBits>(bits_as<int32_t>(x.lanes)));
}

template <int kBits>
HWY_INLINE Computed shift_right(Computed x) {
  return bits_as<float>(hn::ShiftRight<kBits>(bits_as<int32_t>(x.lanes)));
}

HWY_INLINE Computed patched(Computed result, Computed is_good, Computed x, float (*exact)(float)) {
  return patched(result.lanes, hn::MaskFromVec(is_good.lanes), x.lanes, exact);
}

/// A step of a program; or a constant, which joins the program of the first step that uses it.
struct Recorded {
  Recorded(LaneProgram& program, int step) : program(&program), step(step) {}
  Recorded(Pattern pattern) : bits(pattern.bits) {}
  Recorded(float value) : bits(std::bit_cast<uint32_t>(value)) {}

  LaneProgram* program = nullptr;
  int step = LaneProgram::kNoStep;
  uint32_t bits = 0;
};

inline Recorded record(LaneOp op, std::initializer_list<Recorded> operands) {
  LaneProgram& program = *std::ranges::max(operands, {}, &Recorded::step).program;
  const auto append = [&](const LaneProgram::Step& step) {
    program.steps.push_back(step);
    return static_cast<int>(program.steps.size()) - 1;
  };
  LaneProgram::Step step{op};
  std::ranges::transform(operands, step.in.begin(), [&](Recorded x) {
    return x.program != nullptr ? x.step : append({.op = LaneOp::Constant, .bits = x.bits});
  });
  return {program, append(step)};
}

template <LaneOp kOp, std::same_as<Recorded>... Operands>
Recorded apply(Operands... operands) {
  return record(kOp, {operands...});
}

template <int kBits>
Recorded shift_left(Recorded x) {
  return record(LaneOp::ShiftLeft, {x, Pattern{kBits}});
}

template <int kBits>
Recorded shift_right(Recorded x) {
  return record(LaneOp::ShiftRight, {x, Pattern{kBits}});
}

inline Recorded patched(Recorded result, Recorded is_good, Recorded /*x*/,
                        float (* /*exact*/)(float)) {
  record(LaneOp::Require, {is_good});
  return result;
}

template <typename V>
concept Lanes = std::same_as<V, Computed> || std::same_as<V, Recorded>;

/// Lanes of the same kind, or a constant.
template <typename V>
using Like = std::type_identity_t<V>;

#define ONNXFUSE_LANE_WORD(name, op, first, second) \
  template <Lanes V>                                \
  HWY_INLINE V name(V a, Like<V> b) {               \
    return apply<LaneOp::op>(first, second);        \
  }
ONNXFUSE_LANE_WORD(operator+, Add, a, b)
ONNXFUSE_LANE_WORD(operator-, Sub, a, b)
ONNXFUSE_LANE_WORD(operator*, Mul, a, b)
ONNXFUSE_LANE_WORD(operator/, Div, a, b)
ONNXFUSE_LANE_WORD(operator<, Less, a, b)
ONNXFUSE_LANE_WORD(operator>, Less, b, a)
ONNXFUSE_LANE_WORD(operator&, And, a, b)
ONNXFUSE_LANE_WORD(operator|, Or, a, b)
ONNXFUSE_LANE_WORD(operator^, Xor, a, b)
ONNXFUSE_LANE_WORD(equal, Equal, a, b)
ONNXFUSE_LANE_WORD(at_most, Min, b, a)
ONNXFUSE_LANE_WORD(at_least, Max, b, a)
ONNXFUSE_LANE_WORD(zero_where, AndNot, a, b)
ONNXFUSE_LANE_WORD(add_bits, AddBits, a, b)
ONNXFUSE_LANE_WORD(subtract_bits, SubBits, a, b)
#undef ONNXFUSE_LANE_WORD

template <Lanes V>
HWY_INLINE V mul_add(V a, Like<V> b, Like<V> c) {
  return apply<LaneOp::MulAdd>(a, b, c);
}

template <Lanes V>
HWY_INLINE V where(V mask, Like<V> if_set, Like<V> if_clear) {
  return apply<LaneOp::Choose>(mask, if_set, if_clear);
}

template <Lanes V>
HWY_INLINE V magnitude(V x) {
  return x & Pattern{0x7FFF'FFFF};
}

template <Lanes V>
HWY_INLINE V sign_bit(V x) {
  return x & -0.0F;
}

/// Coefficients from the highest power down.
template <Lanes V, typename... Rest>
HWY_INLINE V polynomial(V x, float leading, Rest... rest) {
  V total = leading;
  ((total = mul_add(total, x, rest)), ...);
  return total;
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
