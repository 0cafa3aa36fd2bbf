#include "backend/cpu/table.h"

#include "backend/cpu/attention/rows.h"
#include "backend/cpu/conv/rows.h"
#include "backend/cpu/gemm/rows.h"
#include "backend/decompositions.h"
#include "backend/grouped_decompositions.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {

Table make_table(ThreadPool& pool, PackedWeights& packed) {
  Table products;
  Table convolutions{depthwise_bytes_row(pool, packed)};
  for (const WordKernel& kernel : word_kernels()) {
    products.push_back(word_product_row(kernel, pool, packed));
    convolutions.push_back(word_convolution_row(kernel, pool, packed));
  }
  // The GEMM streams weights as well as a reduction does, but only if they are stored as floats.
  const Table other_products{
      bytes_by_nibbles_row(pool, packed),
      quantized_weights_row(pool, packed),
      reduction_row(
          [](ir::Value call) { return !has_stored_weights(call) && streams_weights(call); }),
      gemm_row(pool, packed),

      grouped_quantized_row(pool, packed),
      gathered_reduction_row(
          [](ir::Value call) { return !has_stored_weights(call) && has_few_rows_per_group(call); }),
      grouped_gemm_row(pool, packed),
  };
  const Table rest{
      byte_images_as_floats_row(), depthwise_row(pool, packed),
      winograd_row(pool, packed),  implicit_gemm_row(pool, packed),

      blocked_attention_row(pool),
  };
  return concatenated(concatenated(products, other_products), concatenated(convolutions, rest));
}

}  // namespace onnxfuse::backend::cpu
