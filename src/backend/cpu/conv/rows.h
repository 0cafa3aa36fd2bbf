// The CPU's convolutions.
#pragma once

#include "backend/cpu/gemm/rows.h"

namespace onnxfuse::backend::cpu {

TableRow depthwise_row(ThreadPool& pool);
TableRow implicit_gemm_row(ThreadPool& pool, PackedWeights& packed);

}  // namespace onnxfuse::backend::cpu
