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
  using Total = Wide<S>;

  static HWY_INLINE Vector<Total> read(const S* from) { return load(Tag<Total>(), from); }

  template <typename V>
  static HWY_INLINE V add_product(V a, V b, V total) {
    return hn::MulAdd(a, b, total);
  }
};

// As products of 16-bit pairs, for the instruction that multiplies bytes would saturate.
struct WidenedBytes {
  using Stored = int16_t;
  using Total = int32_t;
  static constexpr Tag<int32_t> kTotals{};
  static constexpr Tag<int16_t> kPairs{};

  static HWY_INLINE Vector<int32_t> read(const int16_t* from) {
    const auto bytes =
        hn::LoadU(hn::Rebind<int8_t, Tag<int16_t>>(), reinterpret_cast<const int8_t*>(from));
    return hn::BitCast(kTotals, hn::PromoteTo(kPairs, bytes));
  }

  static HWY_INLINE Vector<int32_t> add_product(Vector<int32_t> a, Vector<int32_t> b,
                                                Vector<int32_t> total) {
    auto rest = hn::Zero(kTotals);
    const auto sum = hn::ReorderWidenMulAccumulate(kTotals, hn::BitCast(kPairs, a),
                                                   hn::BitCast(kPairs, b), hn::Zero(kTotals), rest);
    total = total + hn::RearrangeToOddPlusEven(sum, rest);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
    // The compiler would do all the multiplications first, and run out of registers.
    asm volatile("" : "+v"(total.raw));
#endif
    return total;
  }
};

// With the longest vectors that a segment fills. Its last overlaps the one before it.
template <int64_t kCount = kLanes<int16_t>>
void widen_bytes(Rows rows, int64_t pairs, std::byte* to, int64_t row_bytes) {
  const int64_t bytes = 2 * pairs;
  if constexpr (kCount > 4) {
    if (bytes < kCount) return widen_bytes<kCount / 2>(rows, pairs, to, row_bytes);
  }
  const hn::CappedTag<int16_t, kCount> d;
  for (int64_t row = 0; row < rows.count; ++row) {
    auto* wide = reinterpret_cast<int16_t*>(to + row * row_bytes);
    for (int64_t segment = 0; segment < rows.segments; ++segment, wide += bytes) {
      const auto* from =
          reinterpret_cast<const uint8_t*>(rows.pointers[segment * rows.count + row]);
      if (kCount == 4 && bytes < kCount) {
        std::copy_n(from, bytes, wide);
        continue;
      }
      for (int64_t next = 0; next < bytes; next += kCount) {
        const int64_t i = std::min(next, bytes - kCount);
        hn::StoreU(hn::PromoteTo(d, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), from + i)), d,
                   wide + i);
      }
    }
  }
}

}  // namespace

Microkernels find_microkernels(DType type) {
  if (type == DType::Int16) {
    Microkernels kernels = make_microkernels<WidenedBytes>();
    kernels.copy_rows = widen_bytes<>;
    return kernels;
  }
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
