#include <set>

#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"

namespace onnxfuse::compiler {

std::vector<int> Context::origins_of(const ir::Node& node) const {
  std::set origins{node.origin};
  if (const auto found = absorbed.find(node.origin); found != absorbed.end() && is_call(node))
    origins.insert(found->second.begin(), found->second.end());
  return {origins.begin(), origins.end()};
}

}  // namespace onnxfuse::compiler
