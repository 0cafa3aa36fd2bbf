#pragma once

#include <optional>

#include "backend/launch.h"

namespace onnxfuse::backend::cpu {

/// A reduction over long outer axes and short inner ones, as two kernels. The first keeps the short
/// axes, so that they merge with their neighbours into long rows, and leaves its partial results in
/// the launch's scratch memory. The second folds those.
struct SplitReduction {
  /// Nothing unless the kernel is such a reduction at these sizes.
  static std::optional<SplitReduction> of(const Kernel& kernel, const ir::Sizes& sizes);

  Kernel outer;
  Kernel inner;
  int64_t scratch_bytes = 0;
};

}  // namespace onnxfuse::backend::cpu
