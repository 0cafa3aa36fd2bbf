#pragma once

#include "compiler/plan/plan.h"

namespace onnxfuse::compiler {

/// How an epilogue walks the result of its call, as a matrix whose columns are the last axis. Its
/// first axes count the rows, and the others the columns, each in row-major order.
struct EpilogueLayout {
  EpilogueLayout(const Call& call, const Kernel& epilogue);

  int row_axes = 1;

  /// With two, as for a gated activation, the axes span the first half of the columns, and each
  /// position reads its counterpart in the second half too.
  int panels = 1;
};

/// Whether an epilogue has just one axis of rows, one of columns and one panel.
bool is_plain_matrix(const Call& call, const Kernel& epilogue);

}  // namespace onnxfuse::compiler
