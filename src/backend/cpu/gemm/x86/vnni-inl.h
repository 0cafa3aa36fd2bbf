// The dot product of four bytes, with AVX-512 VNNI or AVX-VNNI. Highway has the first only in a
// target of its own, which would compile every routine once more.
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

inline bool has_vnni() {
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

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
