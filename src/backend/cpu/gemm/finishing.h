#pragma once

#include <cstdint>

#include "compiler/plan/simple_epilogue.h"

namespace onnxfuse::backend::cpu {

/// A simple epilogue in float32, from one corner of the result on.
struct Finishing {
  using Activation = compiler::SimpleEpilogue::Activation;

  Activation activation;
  const float* bias;      // Or null.
  const float* residual;  // Or null.
  float* result;
  int64_t stride;  // Of the result and the residual.

  /// For products that are in memory. It is cheap enough to run on every few rows.
  void run(const float* products, int64_t products_stride, int64_t rows, int64_t columns) const;
};

}  // namespace onnxfuse::backend::cpu
