// The source of `wgmma` instructions, which name each register and so cannot be templates.
#pragma once

#include <string>

#include "onnxfuse/dtype.h"

namespace onnxfuse::backend::cuda {

/// Defines `multiply_transposed(totals, a, b, adds)`, for A of 64 x 16 and B of `columns` x 16,
/// both in shared memory. The totals are `f32[columns / 8][2][2]`.
std::string wgmma_from_shared_memory(DType type, int64_t columns);

/// Defines `multiply(totals, a, b, adds)`, for A in registers and B of 16 x `columns`.
std::string wgmma_from_registers(DType type, int64_t columns);

}  // namespace onnxfuse::backend::cuda
