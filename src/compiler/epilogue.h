#pragma once

#include "compiler/plan.h"
#include "compiler/target.h"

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

/// Makes a pointwise kernel that is the only reader of a matmul or convolution part of that call.
/// The others get an epilogue that only stores.
void attach_epilogues(Plan& plan, const Target& target);

}  // namespace onnxfuse::compiler
