// The source of `wgmma` instructions, which name each register and so cannot be templates.
#pragma once

#include <string>

#include "onnxfuse/dtype.h"

namespace onnxfuse::backend::cuda {

struct WgmmaOperands {
  std::string_view type;  // Of A in device code. With `u8`, B is `i8` and the totals are `i32`.
  bool a_is_transposed = false;  // Only halves may be.
  bool b_is_transposed = false;
};

/// Defines `multiply_transposed(totals, a, b, adds)`, for A of 64 rows and B of `columns` rows,
/// each 32 bytes deep and in shared memory. The totals are `f32[columns / 8][2][2]`.
std::string wgmma_from_shared_memory(WgmmaOperands operands, int64_t columns);

/// Defines `multiply(totals, a, b, adds)`, for A in registers and B of 16 x `columns` halves.
std::string wgmma_from_registers(DType type, int64_t columns);

}  // namespace onnxfuse::backend::cuda
