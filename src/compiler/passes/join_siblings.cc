#include <map>

#include "compiler/passes/passes.h"
#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using Siblings = std::vector<const Node*>;

std::vector<Siblings> find_siblings(const ir::Program& program, const Target& target) {
  std::vector<Siblings> families;
  for (const Node* node : program.live_nodes()) {
    const Implementation* row = node->is<ir::MatMul>() ? target.find(node->primitive) : nullptr;
    if (row == nullptr || !row->join || node->is_constant) continue;
    const auto family = std::ranges::find_if(families, [&](const Siblings& siblings) {
      return siblings[0]->operands[0] == node->operands[0] && siblings[0]->type == node->type &&
             siblings[0]->as<ir::MatMul>()->fields() == node->as<ir::MatMul>()->fields();
    });
    (family == families.end() ? families.emplace_back() : *family).push_back(node);
  }
  std::erase_if(families, [](const Siblings& siblings) { return siblings.size() == 1; });
  return families;
}

/// Copies constants, which a rewrite may not have reached yet.
class ConstantCopier {
 public:
  ir::Value operator()(ir::Builder& builder, const Node& node) {
    if (const auto known = copies_.find(&node); known != copies_.end()) return known->second;
    const ir::Values operands = map_to_vector(
        node.operands, [&](const Node* operand) { return (*this)(builder, *operand); });
    return copies_.emplace(&node, builder.clone(node, operands)).first->second;
  }

 private:
  std::map<const Node*, ir::Value> copies_;
};

}  // namespace

void join_siblings(ir::Program& program, Context& context) {
  const std::vector<Siblings> families = find_siblings(program, context.target);
  if (families.empty()) return;
  ConstantCopier copy;
  std::map<const Node*, ir::Value> results;
  const auto join_family = [&](const Siblings& siblings, ir::Value rows) {
    ir::Values calls;
    for (const Node* sibling : siblings) {
      ir::Values operands{rows};
      for (const Node* weights : std::span(sibling->operands).subspan(1))
        operands.push_back(copy(rows.builder(), *weights));
      calls.push_back(rows.builder().clone(*sibling, operands));
      context.absorbed[siblings[0]->origin].push_back(sibling->origin);
    }
    const ir::Value joined = context.target.find(siblings[0]->primitive)->join(calls);
    for (ir::Dim start = 0; const Node* sibling : siblings) {
      results.emplace(sibling, slice(joined, 1, start, sibling->shape[1]));
      start += sibling->shape[1];
    }
  };
  program = rewrite(program, [&](ir::Builder&, const Node& node, const ir::Values& operands) {
    const auto family = std::ranges::find(families, &node, [](const Siblings& x) { return x[0]; });
    if (family != families.end()) join_family(*family, operands[0]);
    const auto result = results.find(&node);
    return result == results.end() ? std::nullopt : std::optional(result->second);
  });
}

}  // namespace onnxfuse::compiler
