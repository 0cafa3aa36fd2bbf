#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

struct Standardized {
  Value value;
  Value mean;
  Value inverse_deviation;
};

/// To a mean of 0 and a variance of 1 over `axes`, in float32 or float64.
Standardized standardize(Value x, AxisSet axes, double epsilon);

/// 1 / sqrt(mean(x * x) + epsilon).
Value inverse_rms(Value x, AxisSet axes, double epsilon);

Value log_softmax(Value x, AxisSet axes);

/// The logarithm. If `x` is the denominator of a softmax, which is 1 and a remainder, no bit of
/// that remainder is lost however small it is.
Value careful_log(Value x);

}  // namespace onnxfuse::ops
