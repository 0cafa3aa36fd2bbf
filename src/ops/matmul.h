#pragma once

#include <functional>

#include "ops/context.h"

namespace onnxfuse::ops {

/// NumPy's `matmul`, in which a vector is a row on the left and a column on the right.
Value matmul_with_vectors(Value a, Value b,
                          const std::function<Value(Value, Value)>& multiply = ir::matmul);

}  // namespace onnxfuse::ops
