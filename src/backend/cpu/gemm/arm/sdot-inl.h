// The dot product of four bytes on Arm, which Highway's NEON target may not assume.
#if defined(ONNXFUSE_SDOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXFUSE_SDOT_INL_H
#undef ONNXFUSE_SDOT_INL_H
#else
#define ONNXFUSE_SDOT_INL_H
#endif

#include "backend/cpu/simd/simd_tile-inl.h"

#if HWY_TARGET == HWY_NEON
#include <sys/auxv.h>

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

inline bool has_dots() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

/// All the bytes are signed.
HWY_INLINE Vector<int32_t> add_dots(Vector<int32_t> a, Vector<int32_t> b, Vector<int32_t> total) {
  asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(total.raw)
      : "w"(a.raw), "w"(b.raw));
  return total;
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
