#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// Both parts are float64 and of one shape.
struct Complex {
  Value real;
  Value imaginary;

  template <typename Change>
  Complex each(Change change) const {
    return {change(real), change(imaginary)};
  }

  Complex conjugate() const { return {real, -imaginary}; }
};

/// The forward transform along the last axis, in O(n log n) for any length. Each length is traced
/// apart.
Complex fourier_transform(const Complex& signal);

}  // namespace onnxfuse::ops
