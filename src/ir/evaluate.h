// The reference evaluator: one node and one element at a time. It computes shape arithmetic while
// tracing, and is the standard by which the back ends are checked.
#pragma once

#include "ir/node.h"

namespace onnxfuse::ir {

/// In row-major order.
using Elements = std::vector<Scalar>;
using Operands = std::vector<const Elements*>;

/// An index that a `CheckIndex` refused.
struct IndexFault {
  int origin;
  int64_t index;
  int64_t extent;
};

/// Whether `evaluate` leaves every dynamic size and element free to change.
bool evaluates_without_guards(const Node& node, const Operands& operands);

/// Any node but an input or a loop. Throws `IndexFault`.
Elements evaluate(const Node& node, const Operands& operands);

std::vector<Elements> evaluate(const Program& program, const Operands& inputs);

Elements elements_of(const Tensor& host);

/// Writes elements that are known to a dense host tensor.
void store_elements(std::span<const int64_t> elements, const Tensor& host);

}  // namespace onnxfuse::ir
