#include "backend/cpu/table.h"

#include "backend/cpu/attention/rows.h"
#include "backend/cpu/conv/rows.h"
#include "backend/cpu/gemm/rows.h"
#include "backend/decompositions.h"
#include "backend/grouped_decompositions.h"
#include "compiler/plan/regions.h"

namespace onnxfuse::backend::cpu {

Table make_table(ThreadPool& pool, PackedWeights& packed) {
  // The GEMM streams weights as well as a reduction does, but only if they are stored as floats.
  const auto has_computed_weights = [](ir::Value call) {
    return !compiler::base_of(call.operand(1).node()).is<ir::Constant, ir::Literal>();
  };
  return {
      byte_product_row(vnni_bytes(), pool, packed),
      byte_product_row(simd_bytes(), pool, packed),
      bytes_by_nibbles_row(pool, packed),
      quantized_weights_row(pool, packed),
      reduction_row(
          [=](ir::Value call) { return has_computed_weights(call) && streams_weights(call); }),
      gemm_row(pool, packed),

      grouped_quantized_row(pool, packed),
      gathered_reduction_row([=](ir::Value call) {
        return has_computed_weights(call) && has_few_rows_per_group(call);
      }),
      grouped_gemm_row(pool, packed),

      depthwise_bytes_row(pool),
      byte_convolution_row(vnni_bytes(), pool, packed),
      byte_convolution_row(simd_bytes(), pool, packed),
      byte_images_as_floats_row(),
      depthwise_row(pool),
      implicit_gemm_row(pool, packed),

      blocked_attention_row(pool),
  };
}

}  // namespace onnxfuse::backend::cpu
