#pragma once

#include "compiler/passes/passes.h"

namespace onnxfuse::compiler {

using CompileBody = std::function<Plan(const ir::Program&)>;

/// Fuses a program that has been through every pass, and places its values in buffers.
Plan make_plan(const ir::Program& program, const Context& context, const CompileBody& compile_body);

}  // namespace onnxfuse::compiler
