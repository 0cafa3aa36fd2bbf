#include "backend/cuda/table.h"

#include "backend/cuda/attention/rows.h"
#include "backend/cuda/conv/rows.h"
#include "backend/cuda/gemm/rows.h"
#include "backend/cuda/libraries/rows.h"
#include "backend/decompositions.h"
#include "backend/grouped_decompositions.h"
#include "ir/convolution.h"

namespace onnxfuse::backend::cuda {

Table make_table(const Setting& setting) {
  return {
      quantized_product_row(MainLoop::Wgmma, setting),
      quantized_product_row(MainLoop::Mma, setting),
      reduction_row(streams_weights),
      dense_product_row(MainLoop::Wgmma, setting),
      dense_product_row(MainLoop::Mma, setting),
      cublaslt_row(setting),
      bytes_as_floats_row(),

      gathered_reduction_row(has_few_rows_per_group),
      sorted_tiles_row(),

      depthwise_tiles_row(setting),
      depthwise_patches_row(setting),
      window_reduction_row([](ir::Value call) { return is_depthwise(call); }),
      cudnn_row(setting),
      implicit_product_row(MainLoop::Wgmma, setting),
      implicit_product_row(MainLoop::Mma, setting),
      byte_images_as_floats_row(),

      hopper_attention_row(setting),
      flash_attention_row(setting),
  };
}

}  // namespace onnxfuse::backend::cuda
