#pragma once

#include "backend/cpu/tile/tile_program.h"

namespace onnxfuse::backend::cpu {

/// Gives each register slot its offset. Values that do not live at once share memory, which keeps
/// a tile's working set within the L1 cache.
void allocate_registers(TileProgram& program);

}  // namespace onnxfuse::backend::cpu
