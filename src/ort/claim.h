#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ort/boundary.h"

namespace onnxfuse::ort {

using Nodes = std::vector<Ort::ConstNode>;

/// The largest groups of nodes that onnxfuse can run, each of which can stand as one node without
/// making a cycle. `explain` is told why each other node is left.
std::vector<Nodes> claim_groups(Ort::ConstGraph graph, bool is_gpu,
                                const std::function<void(const std::string&)>& explain);

}  // namespace onnxfuse::ort
