// The CPU's convolutions.
#pragma once

#include "backend/cpu/gemm/byte_products.h"
#include "backend/cpu/gemm/rows.h"

namespace onnxfuse::backend::cpu {

TableRow byte_convolution_row(const ByteKernel& kernel, ThreadPool& pool, PackedWeights& packed);
TableRow depthwise_bytes_row(ThreadPool& pool);
TableRow depthwise_row(ThreadPool& pool);
TableRow implicit_gemm_row(ThreadPool& pool, PackedWeights& packed);

}  // namespace onnxfuse::backend::cpu
