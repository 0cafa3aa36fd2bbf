#pragma once

#include "backend/cpu/jit/fused_loop.h"

namespace onnxfuse::backend::cpu {

/// For AVX2 or AVX-512, by the size of their vectors. Null on other processors, where the
/// system refuses executable memory, and if the registers are too few.
std::shared_ptr<const LoopCode> assemble_for_x86(const FusedLoop& loop, int64_t vector_bytes);

}  // namespace onnxfuse::backend::cpu
