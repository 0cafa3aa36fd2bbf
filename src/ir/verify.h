#pragma once

#include "ir/node.h"

namespace onnxfuse::ir {

/// The first rule of the IR that the program breaks, and where. It looks at today's sizes, and
/// records no guard.
std::optional<std::string> find_violation(const Program& program);

}  // namespace onnxfuse::ir
