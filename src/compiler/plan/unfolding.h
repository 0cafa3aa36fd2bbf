#pragma once

#include <optional>

#include "ir/node.h"

namespace onnxfuse::compiler {

/// A program that gives back the constant `source` from `value`, to which `folded` has been folded,
/// if that only moves its bits about. It may be wrong where bits were dropped on the way, so it
/// must be tried.
std::optional<ir::Program> unfolding(const ir::Node& folded, const WeightPtr& value,
                                     const ir::Node& source);

}  // namespace onnxfuse::compiler
