// The microkernels in which each lane takes the dot product of a word.
#include "backend/cpu/gemm/microkernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/dots.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/gemm/arm/sdot-inl.h"
#include "backend/cpu/gemm/microkernel-inl.h"
#include "backend/cpu/gemm/x86/vnni-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

template <typename T>
struct Dotted {
  using Stored = T;
  using Total = T;

  static HWY_INLINE Vector<T> read(const T* from) { return hn::LoadU(Tag<T>(), from); }

  template <typename V>
  static HWY_INLINE V add_product(V a, V b, V total) {
    return add_dots(a, b, total);
  }
};

std::optional<Microkernels> find_byte_dots() {
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_TARGET == HWY_NEON
  if (has_dots()) return make_microkernels<Dotted<int32_t>>();
#endif
  return std::nullopt;
}

std::optional<Microkernels> find_bfloat16_dots() {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if (__builtin_cpu_supports("avx512bf16")) return make_microkernels<Dotted<float>>();
#endif
  return std::nullopt;
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_byte_dots);
HWY_EXPORT(find_bfloat16_dots);

std::optional<Microkernels> dot_microkernels() { return HWY_DYNAMIC_DISPATCH(find_byte_dots)(); }

std::optional<Microkernels> bfloat16_dot_microkernels() {
  return HWY_DYNAMIC_DISPATCH(find_bfloat16_dots)();
}

}  // namespace onnxfuse::backend::cpu
#endif
