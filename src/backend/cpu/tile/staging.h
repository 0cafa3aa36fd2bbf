#pragma once

#include <optional>

#include "backend/cpu/tile/tiling.h"

namespace onnxfuse::backend::cpu {

/// A tiling of staged blocks, if the innermost axes are too short for `plain` to do well and there
/// is a longer one to turn to. It has no loops yet.
std::optional<Tiling> staged_tiling(const Kernel& kernel, const Tiling& plain);

}  // namespace onnxfuse::backend::cpu
