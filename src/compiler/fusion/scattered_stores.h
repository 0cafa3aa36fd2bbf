#pragma once

#include "compiler/plan/plan.h"

namespace onnxfuse::compiler {

/// Has a pointwise kernel that only makes the updates of a scatter in place store them in their
/// rows itself, as when keys are rotated on their way into a cache.
void fuse_scatters(Plan& plan);

}  // namespace onnxfuse::compiler
