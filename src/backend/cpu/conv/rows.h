// The CPU's convolutions.
#pragma once

#include "backend/cpu/gemm/rows.h"
#include "backend/cpu/gemm/word_kernels.h"

namespace onnxfuse::backend::cpu {

TableRow word_convolution_row(const WordKernel& kernel, ThreadPool& pool, PackedWeights& packed);
TableRow depthwise_bytes_row(ThreadPool& pool);
TableRow depthwise_row(ThreadPool& pool);
TableRow implicit_gemm_row(ThreadPool& pool, PackedWeights& packed);

}  // namespace onnxfuse::backend::cpu
