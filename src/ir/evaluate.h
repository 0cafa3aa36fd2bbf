// The reference evaluator: one node and one element at a time. It computes shape arithmetic while
// tracing, and is the standard by which the back ends are checked.
#pragma once

#include <functional>
#include "ir/node.h"

namespace onnxfuse::ir {

/// In row-major order.
using Elements = std::vector<Scalar>;
using Operands = std::vector<const Elements*>;

/// An index that a check refused, for it is not from `lowest` and short of `extent`.
struct IndexFault {
  int origin;
  int64_t index;
  int64_t lowest;
  int64_t extent;
};

/// Whether `evaluate` leaves every dynamic size and element free to change, given which operands
/// have elements that may.
bool evaluates_without_guards(const Node& node, const std::vector<bool>& is_dynamic);

/// Any node but an input or a loop. Throws `IndexFault`.
Elements evaluate(const Node& node, const Operands& operands);

/// Calls `poll` after each node: with 1, or within a loop with 0.
std::vector<Elements> evaluate(const Program& program, const Operands& inputs,
                               const std::function<void(int)>& poll);

Elements elements_of(const Tensor& host);

/// Writes elements that are known to a dense host tensor.
void store_elements(std::span<const int64_t> elements, const Tensor& host);

}  // namespace onnxfuse::ir
