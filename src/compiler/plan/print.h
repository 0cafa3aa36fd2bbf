#pragma once

#include <functional>

#include "compiler/plan/plan.h"

namespace onnxfuse::compiler {

/// The buffers, and then each step with its scalar program. `describe` gives a step's comment.
std::string print(const Plan& plan, const std::function<std::string(const Step&)>& describe);

}  // namespace onnxfuse::compiler
