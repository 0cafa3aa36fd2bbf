#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// Input 1, checked as indices along `axis` of input 0, which it otherwise fits within.
Value element_indices(OpContext& op, int axis);

/// The positions at which a vector of bools is true. Their number is a steering value.
Value true_positions(OpContext& op, Value flags);

}  // namespace onnxfuse::ops
