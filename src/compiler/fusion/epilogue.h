#pragma once

#include "compiler/plan/plan.h"
#include "compiler/plan/target.h"

namespace onnxfuse::compiler {

/// Makes a pointwise kernel that is the only reader of a matmul or convolution part of that call.
/// The others get an epilogue that only stores.
void attach_epilogues(Plan& plan, const Target& target);

}  // namespace onnxfuse::compiler
