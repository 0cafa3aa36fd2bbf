#include "backend/cpu/gemm/byte_products.h"

#include "backend/cpu/gemm/rows.h"
#include "ir/encoding.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend::cpu {

using ir::Value;

Value ByteKernel::padded(Value bytes, int axis) const {
  const ir::Dim size = bytes.size(axis);
  return pad_axis(bytes, axis, 0, divide_up(size, size_of(word)) * size_of(word) - size);
}

Value ByteKernel::as_words(Value bytes, int axis) const {
  return cast(join_fields(cast(padded(bytes, axis), DType::Int32) & 0xFF, axis, 8,
                          static_cast<int>(size_of(word))),
              word);
}

ByteKernel vnni_bytes() {
  return {"vnni_bytes", "vnni_byte_images", "bytes, with AVX-512 VNNI or AVX-VNNI", DType::Int32,
          vnni_microkernels()};
}

ByteKernel simd_bytes() {
  return {"simd_bytes", "simd_byte_images", "bytes, widened to 16 bits", DType::Int16,
          portable_microkernels(DType::Int16)};
}

TableRow byte_product_row(const ByteKernel& kernel, ThreadPool& pool, PackedWeights& packed) {
  const auto lower = [kernel](Value call) {
    return call.with_operands({kernel.padded(call.operand(0), call.rank() - 1),
                               kernel.as_words(call.operand(1), call.rank() - 2)});
  };
  return {{.name = kernel.product_row,
           .kind = Implementation::Kind::Product,
           .summary = kernel.summary,
           .is_available = kernel.microkernels.has_value(),
           .accepts = [](Value call) { return !is_float(call.type()); },
           .lower = lower,
           .reads_in_place = gemm_reads_in_place,
           .multiplies_bytes = true},
          [&, kernel](const Call& call, const Binder& binder) {
            return bind_matmul(call, binder, GemmKernel(*kernel.microkernels), pool, packed);
          }};
}

}  // namespace onnxfuse::backend::cpu
