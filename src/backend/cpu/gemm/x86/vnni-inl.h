// The dot product of a word, with AVX-512 VNNI, AVX-VNNI or AVX-512 BF16. Highway has these only in
// targets of their own, which would compile every routine once more.
#if defined(ONNXFUSE_VNNI_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_VNNI_INL_H
#undef ONNXFUSE_VNNI_INL_H
#else
#define ONNXFUSE_VNNI_INL_H
#endif

#include "backend/cpu/simd/simd_tile-inl.h"

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

inline bool has_dots() {
  return HWY_TARGET == HWY_AVX2 ? __builtin_cpu_supports("avxvnni")
                                : __builtin_cpu_supports("avx512vnni");
}

/// The bytes of `a` are unsigned, and those of `b` signed.
HWY_INLINE Vector<int32_t> add_dots(Vector<int32_t> a, Vector<int32_t> b, Vector<int32_t> total) {
#if HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total.raw) : "x"(a.raw), "x"(b.raw));
#else
  asm("vpdpbusd %2, %1, %0" : "+v"(total.raw) : "v"(a.raw), "v"(b.raw));
#endif
  return total;
}

/// Each lane of `a` and `b` holds two bfloat16.
HWY_INLINE Vector<float> add_dots(Vector<float> a, Vector<float> b, Vector<float> total) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(total.raw) : "v"(a.raw), "v"(b.raw));
  return total;
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
