#pragma once

#include "ir/node.h"

namespace onnxfuse::compiler {

/// For each node, whether it is an anchor: a value that is computed once, by one step, rather than
/// again wherever it is used. An anchor is stored only if some use ends up in another step.
std::vector<bool> choose_anchors(const ir::Program& program);

}  // namespace onnxfuse::compiler
