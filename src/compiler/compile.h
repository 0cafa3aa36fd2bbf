#pragma once

#include "compiler/constants.h"
#include "compiler/plan.h"
#include "compiler/target.h"

namespace onnxfuse::compiler {

/// Each output of the plan is a dense buffer of its own.
Plan compile(const ir::Program& program, const Target& target, Constants& constants);

}  // namespace onnxfuse::compiler
