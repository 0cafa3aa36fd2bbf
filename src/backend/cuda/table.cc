#include "backend/cuda/table.h"

#include "backend/cuda/attention/rows.h"
#include "backend/cuda/conv/rows.h"
#include "backend/cuda/gemm/rows.h"
#include "backend/decompositions.h"
#include "backend/grouped_decompositions.h"
#include "ir/convolution.h"

namespace onnxfuse::backend::cuda {

Table make_table(const Setting& setting) {
  return {
      bytes_as_floats_row(),
      reduction_row(streams_weights),
      cublaslt_row(setting),

      gathered_reduction_row(has_few_rows_per_group),
      sorted_tiles_row(),

      byte_images_as_floats_row(),
      // A depthwise convolution is bound by memory, and as a reduction it fuses on both sides.
      window_reduction_row([](ir::Value call) { return is_depthwise(call); }),
      cudnn_row(setting),

      hopper_attention_row(setting),
      flash_attention_row(setting),
  };
}

}  // namespace onnxfuse::backend::cuda
