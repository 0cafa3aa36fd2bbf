// Functions of float32 that are right over their whole domains. The polynomials come from
// scripts/fit_polynomials.py.
#if defined(ONNXFUSE_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_SIMD_MATH_INL_H
#undef ONNXFUSE_SIMD_MATH_INL_H
#else
#define ONNXFUSE_SIMD_MATH_INL_H
#endif

#include <cmath>
#include <numbers>

#include "backend/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

/// The type for which a function is accurate enough.
enum class Accuracy : uint8_t { Single, Half };

// Adding this rounds a small float to an integer, and leaves that integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;
inline constexpr float kLog2E = std::numbers::log2e_v<float>;
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

/// e^r - 1, for r within half of ln 2.
template <Lanes V>
HWY_INLINE V small_expm1(V r) {
  return mul_add(
      polynomial(r, 0.0013882507F, 0.008366596F, 0.0416672F, 0.16666543F, 0.49999997F) * r, r, r);
}

template <Lanes V>
HWY_INLINE V less_multiple_of_ln2(V x, V n) {
  return mul_add(n, -kLn2Low, mul_add(n, -kLn2High, x));
}

/// e^x for x <= 89, or if `kIsNegative` for x <= 0; or NaN. The bits are the same either way.
template <Accuracy kAccuracy, bool kIsNegative, Lanes V>
HWY_INLINE V exp_of_bounded(V x) {
  constexpr bool kCanScale = HWY_ARCH_X86 != 0 && HWY_TARGET <= HWY_AVX3;
  // e^x = fraction * 2^n. Since 2^n may itself be past the range of normal numbers, it is either
  // two factors, or is raised by as much as the fraction is lowered.
  constexpr float kBiased = kRounder + (kIsNegative ? 127 + 32 : 2 * 127);
  constexpr bool kIsRaised = kIsNegative && !kCanScale;
  constexpr float kOne = kIsRaised ? 0x1p-32F : 1;

  // Lanes that underflow are scaled by 0, for denormals are slow. A raised factor is 0 by itself at
  // the least argument; otherwise such lanes are computed as e^0.
  constexpr float kLeast = -(127 + 32) / kLog2E;
  const V vanishes = kIsRaised ? V(0.0F) : x < -104.0F;
  x = kIsRaised ? at_least(x, kLeast) : zero_where(vanishes, x);
  const V rounded = mul_add(x, kLog2E, kBiased);
  const V rest = kAccuracy == Accuracy::Half ? mul_add(x, kLog2E, V(kBiased) - rounded)
                                             : less_multiple_of_ln2(x, rounded - kBiased);
  const V fraction =
      kAccuracy == Accuracy::Half
          ? polynomial(rest, kOne * 0.009582853F, kOne * 0.055906426F, kOne * 0.24024099F,
                       kOne * 0.6931242F, kOne)
          : polynomial(rest, kOne * 0.0013882507F, kOne * 0.008366596F, kOne * 0.0416672F,
                       kOne * 0.16666543F, kOne * 0.49999997F, kOne, kOne);
  if constexpr (kCanScale) {
    return apply<LaneOp::Scale>(zero_where(vanishes, fraction), rounded - kBiased);
  } else if constexpr (kIsNegative) {
    return fraction * shift_left<23>(rounded);
  } else {
    const V exponent = zero_where(vanishes, rounded);
    const V half = shift_right<1>(exponent);
    const V other_half = subtract_bits(exponent, half);
    const V partly = fraction * shift_left<23>(half);
    return partly * shift_left<23>(other_half);
  }
}

template <Accuracy kAccuracy, Lanes V>
HWY_INLINE V exp(V x) {
  return exp_of_bounded<kAccuracy, false>(at_most(x, 89.0F));
}

template <Accuracy kAccuracy, Lanes V>
HWY_INLINE V exp_of_negative(V x) {
  return exp_of_bounded<kAccuracy, true>(x);
}

/// For x from -87 to 88.
template <Lanes V>
HWY_INLINE V expm1_of_bounded(V x) {
  const V rounded = mul_add(x, kLog2E, kRounder + 127);
  const V excess = small_expm1(less_multiple_of_ln2(x, rounded - (kRounder + 127)));
  const V scale = shift_left<23>(rounded);
  return mul_add(excess, scale, scale - 1.0F);
}

template <Lanes V>
HWY_INLINE V expm1(V x) {
  const V result = expm1_of_bounded(at_least(x, -20.0F));
  return patched(result, x < 88.0F, x, ::expm1f);
}

template <Lanes V>
HWY_INLINE V log(V x) {
  // x = 2^n * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2).
  const V is_tiny = x < 0x1p-126F;
  const V normal = where(is_tiny, x * 0x1p23F, x);
  const V exponent = shift_right<23>(subtract_bits(normal, Pattern{0x3F3504F3}));
  const V f = subtract_bits(normal, shift_left<23>(exponent)) - 1.0F;
  const V n = apply<LaneOp::ToFloat>(exponent) - (is_tiny & 23.0F);
  const V tail = polynomial(f, -0.076041006F, 0.12899047F, -0.13247073F, 0.14182867F, -0.16608763F,
                            0.20001915F, -0.2500159F, 0.33333325F, -0.49999988F);
  const V finite = mul_add(n, kLn2High, mul_add(n, kLn2Low, mul_add(tail * f, f, f)));
  const V positive = where(x < HUGE_VALF, finite, x);
  return where(x > 0.0F, positive, where(equal(x, 0.0F), -HUGE_VALF, NAN));
}

template <Accuracy kAccuracy, Lanes V>
HWY_INLINE V sigmoid(V x) {
  const V e = exp_of_negative<kAccuracy>(x | -0.0F);
  const V numerator = where(x < 0.0F, e, 1.0F);
  return numerator / (e + 1.0F);
}

template <Accuracy kAccuracy, Lanes V>
HWY_INLINE V softplus(V x) {
  const V e = exp_of_negative<kAccuracy>(x | -0.0F);
  const V ratio =
      kAccuracy == Accuracy::Half
          ? polynomial(e, -0.024734506F, 0.10359255F, -0.21240413F, 0.32622606F, -0.49953946F, 1.0F)
          : polynomial(e, -0.0033184697F, 0.020204572F, -0.05766442F, 0.10680553F, -0.15355395F,
                       0.196954F, -0.24958587F, 0.33330512F, -0.4999993F, 1.0F);
  return mul_add(ratio, e, at_least(x, 0.0F));
}

template <Lanes V>
HWY_INLINE V tanh(V x) {
  const V size = at_most(magnitude(x), 10.0F);
  const V excess = expm1_of_bounded(size + size);
  const V result = excess / (excess + 2.0F);
  return result | sign_bit(x);
}

// As 1 - erfc, whose logarithm is nearly a polynomial.
template <Lanes V>
HWY_INLINE V erf(V x) {
  const V size = at_most(magnitude(x), 4.5F);
  const V slope = polynomial(size, -4.0708313e-05F, 0.00038100357F, -0.0012517552F, -0.00020570394F,
                             0.019321708F, -0.102814406F, -0.63661647F, -1.1283792F);
  const V result = magnitude(expm1_of_bounded(slope * size));
  return result | sign_bit(x);
}

/// sin(x - turns * pi), negated where the last bit of `parity` is set.
template <Accuracy kAccuracy, Lanes V>
HWY_INLINE V reduced_sine(V x, V turns, V parity) {
#if HWY_NATIVE_FMA
  constexpr std::array kPi = {0x1.921fb6p1F, -0x1.777a5cp-24F, -0x1.ee59dap-49F};
#else
  // Parts so short that their products with `turns` are exact.
  constexpr std::array kPi = {0x1.92p1F, 0x1.fb4p-11F, 0x1.444p-23F, 0x1.68c234p-38F};
#endif
  constexpr size_t kParts = kAccuracy == Accuracy::Half && HWY_NATIVE_FMA != 0 ? 2 : kPi.size();
  for (size_t part = 0; part < kParts; ++part) x = mul_add(turns, -kPi[part], x);
  x = x ^ shift_left<31>(parity);
  const V s = x * x;
  const V tail = kAccuracy == Accuracy::Half
                     ? polynomial(s, 0.007669808F, -0.16616122F)
                     : polynomial(s, 2.607044e-06F, -0.00019810325F, 0.008333079F, -0.1666666F);
  return mul_add(tail * s, x, x);
}

// Past this, the parts of pi above are too few.
inline constexpr float kLargestAngle = HWY_NATIVE_FMA != 0 ? 30000 : 200;

template <Accuracy kAccuracy, Lanes V>
HWY_INLINE V sin(V x) {
  const V size = magnitude(x);
  const V rounded = mul_add(size, std::numbers::inv_pi_v<float>, kRounder);
  const V of_size = reduced_sine<kAccuracy>(size, rounded - kRounder, rounded);
  const V result = of_size ^ sign_bit(x);
  return patched(result, size < kLargestAngle, x, ::sinf);
}

template <Accuracy kAccuracy, Lanes V>
HWY_INLINE V cos(V x) {
  const V rounded = mul_add(x, std::numbers::inv_pi_v<float>, 0.5F) + kRounder;
  const V result = reduced_sine<kAccuracy>(x, rounded - kRounder - 0.5F, rounded);
  return patched(result, magnitude(x) < kLargestAngle, x, ::cosf);
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
