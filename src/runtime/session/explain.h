#pragma once

#include "runtime/session/engine.h"

namespace onnxfuse::runtime {

/// The nodes that a step computes, each as `name (Operator)`.
std::vector<std::string> describe_origins(const Script& script, const compiler::Step& step);

/// The steps of a binding, but for those that have nothing to do.
StageReport report_stage(const Script& script, const Trace& trace, const backend::Binding& binding,
                         const ir::Sizes& sizes);

/// The stages that the arguments go through, as `subject` would run them. Those before the last
/// are run by `engine`, for what they compute decides what comes next.
Explanation explain(const Engine& engine, backend::Backend& subject, RunArguments arguments);

/// The same stages as IR. An empty `after` stands for every point.
std::vector<Listing> explain_ir(const Engine& engine, const backend::Backend& subject,
                                RunArguments arguments, std::string_view after);

}  // namespace onnxfuse::runtime
