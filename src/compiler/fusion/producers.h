#pragma once

#include "compiler/plan/plan.h"
#include "compiler/plan/target.h"

namespace onnxfuse::compiler {

/// Gives a call the one that makes its first input, where its row takes that and nothing else reads
/// it.
void attach_producers(Plan& plan, const Target& target);

}  // namespace onnxfuse::compiler
