#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// A hash of a uint64.
Value scramble(Value x);

/// The uint64 at each position of the stream that a hashed `start` names.
Value random_bits(Value start, Value positions);

}  // namespace onnxfuse::ops
