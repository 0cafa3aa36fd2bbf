#pragma once

#include "compiler/plan/kernel.h"

namespace onnxfuse::compiler {

/// What most layers do to a product: activation(product + bias + residual), each part optional.
/// The residual and the result are dense matrices, and the bias a dense row.
struct SimpleEpilogue {
  enum class Activation : uint8_t { None, Relu, HardSwish };

  const Access* bias = nullptr;
  const Access* residual = nullptr;
  Activation activation = Activation::None;
  const Access* result = nullptr;
};

std::optional<SimpleEpilogue> as_simple_epilogue(const Kernel& epilogue);

/// Whether an access walks the [rows, columns] of an epilogue in row-major order.
bool is_dense_matrix(const Kernel& kernel, const Access& access);

}  // namespace onnxfuse::compiler
