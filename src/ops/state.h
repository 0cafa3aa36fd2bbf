// Operators whose output carries on from an input, and may take over its memory.
#pragma once

#include "ops/operator.h"

namespace onnxfuse::ops {

/// The two joined along `axis`. If `past` is a state, only `added` is written.
Value appended(OpContext& op, Value past, Value added, int axis);

/// Whether callers may give one buffer as both a past and a present of this operator.
bool carries_state(const Operator& row);

/// Whether the operator keeps each row's entries at the start of its cache, whatever the others'.
bool has_ragged_cache(const Operator& row);

}  // namespace onnxfuse::ops
