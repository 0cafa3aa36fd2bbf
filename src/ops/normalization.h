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

}  // namespace onnxfuse::ops
