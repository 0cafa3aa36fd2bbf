#pragma once

#include <optional>
#include <string>

#include "onnxfuse/tensor.h"

namespace onnxfuse::cli {

/// How `actual` differs from `expected`, or nothing if it does not. Floats may differ by
/// `atol + rtol * |expected|`, and NaN equals NaN; all other types must be equal.
std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected,
                                           double rtol, double atol);

std::optional<std::string> find_difference(const Value& actual, const Value& expected, double rtol,
                                           double atol);

bool is_real(DType type);

}  // namespace onnxfuse::cli
