#pragma once

#include "backend/cpu/tile/tile_program.h"

namespace onnxfuse::backend::cpu {

/// Puts one generated loop in the place of each run of simple maps. Only what is read after a run
/// is then written to memory.
void fuse_loops(TileProgram& program);

}  // namespace onnxfuse::backend::cpu
