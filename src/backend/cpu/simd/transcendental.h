#pragma once

#include "backend/cpu/simd/routines.h"

namespace onnxfuse::backend::cpu {

/// The part of `find_map` for functions of floats that are not a single instruction.
Routine find_transcendental(ir::Op op, DType type);

}  // namespace onnxfuse::backend::cpu
