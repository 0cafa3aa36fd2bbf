// Dot products of bytes with AVX-512 VNNI. Highway has them only in a target of its own, which
// would compile every routine once more.
#include "backend/cpu/gemm/microkernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/x86/vnni.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/gemm/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
struct DottedBytes {
  using Stored = int32_t;

  static HWY_INLINE Vector<int32_t> add_product(Vector<int32_t> a, Vector<int32_t> b,
                                                Vector<int32_t> total) {
    asm("vpdpbusd %2, %1, %0" : "+v"(total.raw) : "v"(a.raw), "v"(b.raw));
    return total;
  }
};

std::optional<Microkernels> find_vnni() {
  if (!__builtin_cpu_supports("avx512vnni")) return std::nullopt;
  return make_microkernels<DottedBytes>();
}
#else
std::optional<Microkernels> find_vnni() { return std::nullopt; }
#endif

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_vnni);

std::optional<Microkernels> vnni_microkernels() { return HWY_DYNAMIC_DISPATCH(find_vnni)(); }

}  // namespace onnxfuse::backend::cpu
#endif
