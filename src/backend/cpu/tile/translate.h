#pragma once

#include "backend/cpu/tile/tile_program.h"

namespace onnxfuse::backend::cpu {

/// Fills in the operations of a program that so far has only its tiling.
void translate(const Kernel& kernel, const Binder& binder, int64_t accumulator_stride,
               TileProgram& program);

}  // namespace onnxfuse::backend::cpu
