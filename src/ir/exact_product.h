#pragma once

#include <functional>

#include "ir/builder.h"

namespace onnxfuse::ir {

/// Gives, in a floating-point type, the part of a product that a run of its depth contributes.
using PartialProduct = std::function<Value(DType type, Dim start, Dim count)>;

/// The int32 sum, over `depth`, of `taps` products of 9-bit integers each. It runs on the
/// floating-point units, in pieces so short that float32 is exact.
Value exact_product(Dim depth, Dim taps, const PartialProduct& multiply);

}  // namespace onnxfuse::ir
