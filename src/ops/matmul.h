#pragma once

#include <functional>

#include "ops/context.h"

namespace onnxfuse::ops {

/// NumPy's `matmul`, in which a vector is a row on the left and a column on the right.
Value matmul_with_vectors(Value a, Value b,
                          const std::function<Value(Value, Value)>& multiply = ir::matmul);

/// An input, with its last two axes swapped if the attribute says so.
Value gemm_operand(OpContext& op, int index, std::string_view transposed);

Value gemm(OpContext& op);

}  // namespace onnxfuse::ops
