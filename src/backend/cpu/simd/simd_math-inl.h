// Transcendental functions that are right over their whole domains. The float32 polynomials come
// from scripts/fit_polynomials.py.
#if defined(ONNXFUSE_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_SIMD_MATH_INL_H
#undef ONNXFUSE_SIMD_MATH_INL_H
#else
#define ONNXFUSE_SIMD_MATH_INL_H
#endif

#include <cmath>
#include <numbers>

#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

using Floats = Vector<float>;
using Ints = Vector<int32_t>;

HWY_INLINE Floats floats(float value) { return hn::Set(Tag<float>(), value); }

/// Coefficients from the highest power down.
template <typename... Rest>
HWY_INLINE Floats polynomial(Floats x, float leading, Rest... rest) {
  Floats total = floats(leading);
  ((total = hn::MulAdd(total, x, floats(rest))), ...);
  return total;
}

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

// Adding this rounds a small float to an integer, and leaves that integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

/// e^x as 2^n * (1 + excess). The bits of `rounded` end in n.
struct Exponential {
  Floats rounded;
  Floats excess;
};

HWY_INLINE Exponential split_exponential(Floats x) {
  const Floats rounded = hn::MulAdd(x, floats(std::numbers::log2e_v<float>), floats(kRounder));
  const Floats n = rounded - floats(kRounder);
  const Floats r = hn::NegMulAdd(n, floats(kLn2Low), hn::NegMulAdd(n, floats(kLn2High), x));
  const Floats tail =
      polynomial(r, 0.0013882507F, 0.008366596F, 0.0416672F, 0.16666543F, 0.49999997F);
  return {rounded, hn::MulAdd(tail, r * r, r)};
}

/// 2^(n + bias), which must be a normal number.
HWY_INLINE Floats power_of_two(Floats rounded, int bias) {
  const Ints bits = bits_as<int32_t>(rounded);
  return bits_as<float>(hn::ShiftLeft<23>(bits + splat(bits, 127 + bias)));
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

/// e^x for x <= 89, or NaN. Lanes that underflow are masked: denormals are slow on some processors.
HWY_INLINE Floats exp_of_bounded(Floats x) {
  const auto [rounded, excess] = split_exponential(x);
  const __mmask16 remains = _mm512_cmp_ps_mask(x.raw, floats(-104).raw, _CMP_NLT_UQ);
  const Floats n = rounded - floats(kRounder);
  return {_mm512_maskz_scalef_ps(remains, (excess + floats(1)).raw, n.raw)};
}

HWY_INLINE Floats exp_of_negative(Floats x) { return exp_of_bounded(x); }

// On x86, a minimum passes on a NaN in its second operand.
HWY_INLINE Floats exp(Floats x) { return exp_of_bounded(hn::Min(floats(89), x)); }

#else

/// e^x for x <= 0, or NaN.
HWY_INLINE Floats exp_of_negative(Floats x) {
  // Lanes that underflow are computed as e^0 and scaled by 0, to avoid denormals.
  const auto vanishes = x < floats(-104);
  const auto [rounded, excess] = split_exponential(hn::IfThenZeroElse(vanishes, x));
  const Floats scale = power_of_two(rounded, 32);
  return hn::MulAdd(excess, scale, scale) * hn::IfThenZeroElse(vanishes, floats(0x1p-32F));
}

HWY_INLINE Floats exp(Floats x) {
  // A normal result needs only n added to its exponent, which gives the same bits as below.
  if (HWY_LIKELY(hn::AllTrue(Tag<float>(), hn::Abs(x) < floats(86)))) {
    const auto [rounded, excess] = split_exponential(x);
    return bits_as<float>(bits_as<int32_t>(excess + floats(1)) +
                          hn::ShiftLeft<23>(bits_as<int32_t>(rounded)));
  }
  const auto vanishes = x < floats(-104);
  x = hn::IfThenZeroElse(vanishes, hn::IfThenElse(x > floats(89), floats(89), x));
  const auto [rounded, excess] = split_exponential(x);
  // 2^n as two factors, for it may itself be past the range of normal numbers.
  const Ints n = bits_as<int32_t>(rounded) - bits_as<int32_t>(floats(kRounder));
  const Ints half = hn::ShiftRight<1>(n);
  const Floats scale = power_of_two(bits_as<float>(half), 0);
  const Floats rest = power_of_two(bits_as<float>(n - half), 0);
  return hn::MulAdd(excess, scale, scale) * hn::IfThenZeroElse(vanishes, rest);
}

#endif

HWY_INLINE Floats expm1(Floats x) {
  const auto [rounded, excess] = split_exponential(hn::IfThenElse(x < floats(-20), floats(-20), x));
  const Floats scale = power_of_two(rounded, 0);
  return patched(hn::MulAdd(excess, scale, scale - floats(1)), x < floats(88), x, ::expm1f);
}

HWY_INLINE Floats log(Floats x) {
  // x = 2^n * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2).
  const auto is_tiny = x < floats(0x1p-126F);
  const Ints bits = bits_as<int32_t>(hn::IfThenElse(is_tiny, x * floats(0x1p23F), x));
  const Ints exponent = hn::ShiftRight<23>(bits - splat(bits, 0x3F3504F3));
  const Floats f = bits_as<float>(bits - hn::ShiftLeft<23>(exponent)) - floats(1);
  const Floats n = hn::ConvertTo(Tag<float>(), exponent) - hn::IfThenElseZero(is_tiny, floats(23));
  const Floats tail = polynomial(f, -0.076041006F, 0.12899047F, -0.13247073F, 0.14182867F,
                                 -0.16608763F, 0.20001915F, -0.2500159F, 0.33333325F, -0.49999988F);
  const Floats small = hn::MulAdd(n, floats(kLn2Low), hn::MulAdd(tail, f * f, f));
  const Floats finite = hn::MulAdd(n, floats(kLn2High), small);
  const Floats special = hn::IfThenElse(x == floats(0), floats(-HUGE_VALF), floats(NAN));
  return hn::IfThenElse(x > floats(0), hn::IfThenElse(x < floats(HUGE_VALF), finite, x), special);
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats e = exp_of_negative(hn::Or(x, floats(-0.0F)));
  return hn::IfThenElse(x < floats(0), e, floats(1)) / (floats(1) + e);
}

HWY_INLINE Floats softplus(Floats x) {
  const Floats e = exp_of_negative(hn::Or(x, floats(-0.0F)));
  const Floats tail = polynomial(e, -0.0033184697F, 0.020204572F, -0.05766442F, 0.10680553F,
                                 -0.15355395F, 0.196954F, -0.24958587F, 0.33330512F, -0.4999993F);
  return hn::MulAdd(tail * e, e, e) + hn::IfThenElseZero(x > floats(0), x);
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats s = x * x;
  const Floats tail =
      polynomial(s, -0.0057170447F, 0.020650586F, -0.053743497F, 0.13331491F, -0.33333284F);
  const auto [rounded, excess] = split_exponential(hn::Min(size + size, floats(20)));
  const Floats scale = power_of_two(rounded, 0);
  const Floats large = floats(1) - floats(2) / hn::MulAdd(excess, scale, scale + floats(1));
  const Floats small = hn::MulAdd(tail * s, size, size);
  return hn::CopySignToAbs(hn::IfThenElse(size > floats(0.625F), large, small), x);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats tail = polynomial(x * x, 7.889123e-05F, -0.0008020842F, 0.0051895357F, -0.026854444F,
                                 0.112836F, -0.37612626F, 0.12837917F);
  const Floats log_complement =
      polynomial(hn::Min(size, floats(4)), 0.00018557407F, -0.002939608F, 0.02180532F, -0.10303737F,
                 -0.6382257F, -1.12704F, -0.00035371876F);
  const auto [rounded, excess] = split_exponential(log_complement);
  const Floats scale = power_of_two(rounded, 0);
  const Floats large = floats(1) - hn::MulAdd(excess, scale, scale);
  const Floats small = hn::MulAdd(tail, size, size);
  return hn::CopySignToAbs(hn::IfThenElse(size > floats(1), large, small), x);
}

/// sin(x - turns * pi), negated where the last bit of `parity` is set.
HWY_INLINE Floats reduced_sine(Floats x, Floats turns, Floats parity) {
#if HWY_NATIVE_FMA
  constexpr std::array kPi = {0x1.921fb6p1F, -0x1.777a5cp-24F, -0x1.ee59dap-49F};
#else
  // Parts so short that their products with `turns` are exact.
  constexpr std::array kPi = {0x1.92p1F, 0x1.fb4p-11F, 0x1.444p-23F, 0x1.68c234p-38F};
#endif
  for (const float part : kPi) x = hn::NegMulAdd(turns, floats(part), x);
  const Floats s = x * x;
  const Floats tail = polynomial(s, 2.607044e-06F, -0.00019810325F, 0.008333079F, -0.1666666F);
  return hn::Xor(hn::MulAdd(tail * s, x, x),
                 bits_as<float>(hn::ShiftLeft<31>(bits_as<int32_t>(parity))));
}

// Past this, the parts of pi above are too few.
inline constexpr float kLargestAngle = HWY_NATIVE_FMA != 0 ? 30000 : 200;

HWY_INLINE Floats sin(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats rounded = hn::MulAdd(size, floats(std::numbers::inv_pi_v<float>), floats(kRounder));
  const Floats result = reduced_sine(size, rounded - floats(kRounder), rounded);
  return patched(hn::Xor(result, hn::Xor(x, size)), size < floats(kLargestAngle), x, ::sinf);
}

HWY_INLINE Floats cos(Floats x) {
  const Floats rounded =
      hn::MulAdd(x, floats(std::numbers::inv_pi_v<float>), floats(0.5F)) + floats(kRounder);
  const Floats result = reduced_sine(x, rounded - floats(kRounder) - floats(0.5F), rounded);
  return patched(result, hn::Abs(x) < floats(kLargestAngle), x, ::cosf);
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
