#pragma once

#include <cstddef>
#include <cstdint>

#include "onnxfuse/dtype.h"

namespace onnxfuse::backend::cpu {

/// One query's products with every key. All three arrays are contiguous.
struct ScoreRow {
  float* products;  // With room for a whole last vector.
  int64_t count;
  float scale;
  const std::byte* bias;  // Optional.
  const uint8_t* keep;    // Optional.
};

/// Replaces the products by the numerators of their softmax, and gives the denominator.
using Exponentiate = float (*)(const ScoreRow&);

Exponentiate find_exponentiate(DType bias);

}  // namespace onnxfuse::backend::cpu
