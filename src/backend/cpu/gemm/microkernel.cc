#include "backend/cpu/gemm/microkernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/microkernel.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/gemm/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

template <typename S>
struct Floats {
  using Stored = S;

  template <typename V>
  static HWY_INLINE V add_product(V a, V b, V total) {
    return hn::MulAdd(a, b, total);
  }
};

// As products of 16-bit pairs, for the instruction that multiplies bytes would saturate.
struct WidenedBytes {
  using Stored = int32_t;

  static HWY_INLINE Vector<int32_t> add_product(Vector<int32_t> a, Vector<int32_t> b,
                                                Vector<int32_t> total) {
    const Tag<int32_t> d;
    const Tag<int16_t> pairs;
    const auto a_pairs = hn::BitCast(Tag<uint16_t>(), a);
    const auto b_pairs = hn::BitCast(pairs, b);
    auto rest = hn::Zero(d);
    auto sum = hn::ReorderWidenMulAccumulate(d, hn::BitCast(pairs, hn::ShiftRight<8>(a_pairs)),
                                             hn::ShiftRight<8>(b_pairs), hn::Zero(d), rest);
    sum = hn::ReorderWidenMulAccumulate(d, hn::BitCast(pairs, a_pairs & splat(a_pairs, 0xFF)),
                                        hn::ShiftRight<8>(hn::ShiftLeft<8>(b_pairs)), sum, rest);
    return total + hn::RearrangeToOddPlusEven(sum, rest);
  }
};

}  // namespace

Microkernels find_microkernels(DType type) {
  if (type == DType::Int32) return make_microkernels<WidenedBytes>();
  if (type == DType::Float16) return make_microkernels<Floats<Float16>>();
  if (type == DType::BFloat16) return make_microkernels<Floats<BFloat16>>();
  if (type == DType::Float32) return make_microkernels<Floats<float>>();
  return make_microkernels<Floats<double>>();
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_microkernels);

Microkernels portable_microkernels(DType type) {
  return HWY_DYNAMIC_DISPATCH(find_microkernels)(type);
}

}  // namespace onnxfuse::backend::cpu
#endif
