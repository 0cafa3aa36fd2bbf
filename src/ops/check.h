#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/graph.h"

namespace onnxfuse::ops {

struct Operator;

/// Absent for an omitted value, or one whose type is unknown because of an earlier problem.
using MaybeType = std::optional<model::Type>;

struct Problem {
  std::string message;
  bool is_unsupported = false;  // As opposed to invalid.
  std::string cause = message;  // The same for all the problems that one remedy mends.

  /// Nodes of one operator share its cause, if only the names of their inputs differ.
  static Problem of(const model::Node& node, const std::string& message, bool is_unsupported);
};

struct Verdict {
  std::vector<MaybeType> outputs;  // Those of control flow are left to its subgraphs.
  std::vector<Problem> problems;
};

/// Everything that can be said about a node from types and attributes alone. `row` is what
/// `find_operator` gave.
Verdict check_node(const model::Node& node, const Operator* row,
                   const std::vector<MaybeType>& inputs);

}  // namespace onnxfuse::ops
