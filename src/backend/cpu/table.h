#pragma once

#include "backend/cpu/gemm/packed_matrix.h"
#include "backend/table.h"

namespace onnxfuse::backend::cpu {

Table make_table(ThreadPool& pool, PackedWeights& packed);

}  // namespace onnxfuse::backend::cpu
