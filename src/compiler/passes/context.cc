#include <set>

#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"

namespace onnxfuse::compiler {

std::vector<int> Context::with_absorbed(const std::vector<int>& origins) const {
  std::set all(origins.begin(), origins.end());
  for (const int origin : origins) {
    if (const auto found = absorbed.find(origin); found != absorbed.end())
      all.insert(found->second.begin(), found->second.end());
  }
  return {all.begin(), all.end()};
}

std::vector<int> Context::origins_of(const ir::Node& node) const {
  return is_call(node) ? with_absorbed({node.origin}) : std::vector{node.origin};
}

}  // namespace onnxfuse::compiler
