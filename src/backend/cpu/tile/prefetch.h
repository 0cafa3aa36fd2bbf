#pragma once

#include "backend/cpu/tile/tile_program.h"

namespace onnxfuse::backend::cpu {

/// Only a tile's first and last routines touch memory, which would idle while the others run. So
/// each routine is given a part of the next tile to prefetch, in proportion to its cost.
void plan_prefetches(TileProgram& program);

}  // namespace onnxfuse::backend::cpu
