#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// An activation that other operators name in an attribute.
struct ActivationKind {
  std::optional<double> alpha;  // The defaults of those that it takes.
  std::optional<double> beta;
  Value (*apply)(Value x, double alpha, double beta);
};

/// By its operator's name, in any case. Refuses an unknown one.
ActivationKind activation_named(const OpContext& op, std::string name);

// These take float32 or float64, and are as accurate as a result of `type` needs.
Value exact_gelu(Value x, DType type);
Value tanh_gelu(Value x, DType type);
inline Value silu(Value x) { return x * sigmoid(x); }

}  // namespace onnxfuse::ops
