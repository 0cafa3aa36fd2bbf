#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// Input 0 in consecutive pieces of these sizes, which must add up to its own.
Values split_by_sizes(OpContext& op, int axis, const Dims& sizes);

}  // namespace onnxfuse::ops
