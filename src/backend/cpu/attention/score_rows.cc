#include "backend/cpu/attention/score_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention/score_rows.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kCount = kLanes<float>;
constexpr Tag<float> kFloatTag;

template <typename Bias>
HWY_INLINE Floats score(Floats product, float scale, const Bias* bias, const uint8_t* keep) {
  product = product * floats(scale);
  if (keep != nullptr) {
    const Ints flags =
        hn::PromoteTo(Tag<int32_t>(), hn::LoadU(hn::Rebind<uint8_t, Tag<float>>(), keep));
    product = hn::IfThenZeroElse(hn::RebindMask(kFloatTag, flags == splat(flags, 0)), product);
  }
  if (bias == nullptr) return product;
  std::array<Bias, kCount> rounded;
  store(product + load(kFloatTag, bias), kFloatTag, rounded.data());
  return load(kFloatTag, rounded.data());
}

template <typename Bias>
float exponentiate(const ScoreRow& row) {
  const auto [products, count, scale, bias_bytes, keep] = row;
  const auto* bias = reinterpret_cast<const Bias*>(bias_bytes);
  // A NaN may escape the maximum, but not the sum.
  Floats highest = floats(-HUGE_VALF);
  int64_t i = 0;
  for (; i + kCount <= count; i += kCount) {
    const Floats scores = score(hn::LoadU(kFloatTag, products + i), scale,
                                bias ? bias + i : nullptr, keep ? keep + i : nullptr);
    hn::StoreU(scores, kFloatTag, products + i);
    highest = hn::Max(scores, highest);
  }
  if (i < count) {
    std::array<Bias, kLanes<uint8_t>> last_bias{};
    std::array<uint8_t, kLanes<uint8_t>> last_keep{};
    if (bias != nullptr) copy_few(bias + i, count - i, last_bias.data());
    if (keep != nullptr) copy_few(keep + i, count - i, last_keep.data());
    const Floats scores =
        hn::IfThenElse(hn::FirstN(kFloatTag, count - i),
                       score(hn::LoadU(kFloatTag, products + i), scale,
                             bias ? last_bias.data() : nullptr, keep ? last_keep.data() : nullptr),
                       floats(-HUGE_VALF));
    hn::StoreU(scores, kFloatTag, products + i);
    highest = hn::Max(scores, highest);
  }

  highest = hn::MaxOfLanes(kFloatTag, highest);
  Floats total = floats(0);
  for (i = 0; i < count; i += kCount) {
    const Floats shifted = hn::LoadU(kFloatTag, products + i) - highest;
    // Weights this small add nothing, and their products would be slow denormals.
    const Floats weights =
        exp_of_negative(hn::IfThenElse(shifted < floats(-64), floats(-200), shifted));
    hn::StoreU(weights, kFloatTag, products + i);
    total = total + weights;
  }
  return hn::GetLane(hn::SumOfLanes(kFloatTag, total));
}

}  // namespace

Exponentiate find_for_bias(DType bias) {
  if (bias == DType::Float16) return exponentiate<Float16>;
  return bias == DType::BFloat16 ? exponentiate<BFloat16> : exponentiate<float>;
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_for_bias);

Exponentiate find_exponentiate(DType bias) { return HWY_DYNAMIC_DISPATCH(find_for_bias)(bias); }

}  // namespace onnxfuse::backend::cpu
#endif
