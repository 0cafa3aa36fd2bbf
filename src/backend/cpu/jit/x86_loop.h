#pragma once

#include "backend/cpu/jit/fused_loop.h"

namespace onnxfuse::backend::cpu {

/// For AVX2 or AVX-512, by the size of their vectors. Null on other processors, and where the
/// system refuses executable memory.
std::shared_ptr<const LoopCode> assemble_for_x86(const FusedLoop& loop,
                                                 const std::vector<int>& registers,
                                                 int64_t vector_bytes);

}  // namespace onnxfuse::backend::cpu
