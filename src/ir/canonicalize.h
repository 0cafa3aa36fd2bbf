#pragma once

#include "ir/builder.h"

namespace onnxfuse::ir {

/// Puts a node that is about to be added into its canonical form, and gives a simpler value that
/// equals it, if there is one. No result changes, and no guard is needed.
std::optional<Value> canonicalize(Builder& builder, Node& node);

}  // namespace onnxfuse::ir
