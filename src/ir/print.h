// The IR as text, for people and for tests. Nothing reads it back.
#pragma once

#include <functional>

#include "ir/node.h"

namespace onnxfuse::ir {

/// A line for each live node, as in `%2 = Add %0, %1 : float32[s0,3]`, with what `describe` says of
/// the node as its comment.
std::string print(const Program& program,
                  const std::function<std::string(const Node&)>& describe = {});

/// The primitive's name, `operands`, and those of its fields that say something.
std::string print_operation(const Primitive& primitive, DType type, std::string_view operands);

std::string print_scalar(DType type, Scalar value);

/// A whole line, with the comment in a column of its own.
std::string commented(std::string_view line, std::string_view comment);

}  // namespace onnxfuse::ir
