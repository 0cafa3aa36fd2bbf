// The microkernels for bytes that use VNNI.
#include "backend/cpu/gemm/microkernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/x86/vnni.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/gemm/microkernel-inl.h"
#include "backend/cpu/gemm/x86/vnni-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
struct DottedBytes {
  using Stored = int32_t;
  using Total = int32_t;

  static HWY_INLINE Vector<int32_t> read(const int32_t* from) {
    return hn::LoadU(Tag<int32_t>(), from);
  }

  static HWY_INLINE Vector<int32_t> add_product(Vector<int32_t> a, Vector<int32_t> b,
                                                Vector<int32_t> total) {
    return add_dots(a, b, total);
  }
};

std::optional<Microkernels> find_vnni() {
  if (!has_vnni()) return std::nullopt;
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
