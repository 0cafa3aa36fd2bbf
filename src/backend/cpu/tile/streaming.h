// A result that is larger than the cache is stored past it, so that its lines are not first read.
#pragma once

#include "backend/cpu/tile/tile_program.h"

namespace onnxfuse::backend::cpu {

/// Before prefetches are planned, for they leave those results out.
void find_streamed_stores(TileProgram& program);

/// Once the loops have all their steps.
void compile_streaming_loops(TileProgram& program);

}  // namespace onnxfuse::backend::cpu
