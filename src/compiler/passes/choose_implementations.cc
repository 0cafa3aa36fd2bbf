#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Value;
using ir::Values;

bool has_kernel(const Implementation& row, const Node& lowered) {
  // A row may wrap its call in views, as when it pads the result.
  return implementation_of(base_of(lowered).primitive) == row.name;
}

Value implement(ir::Builder& builder, const Node& node, const Values& operands, Context& context) {
  const Value call = builder.clone(node, operands);
  if (!kind_of(call.node().primitive)) return call;
  const Implementation* row = context.target.choose(call);
  if (row == nullptr) internal_error("no implementation accepts a call");
  const Value lowered = row->lower(
      builder.add(with_implementation(node.primitive, row->name), node.type, node.shape, operands));
  if (!is_float(node.type) && !row->multiplies_bytes)
    context.in_floats[node.origin] = kNoByteKernel;
  if (!has_kernel(*row, lowered.node())) intern(context.decomposed[node.origin], row->name);
  return lowered;
}

// A call that names a row of another table is a GPU's constant, which the CPU is now folding.
template <typename Filter>
void implement_calls(ir::Program& program, Context& context, Filter is_due) {
  const auto is_open = [&](const Node* node) {
    return kind_of(node->primitive) && context.target.find(node->primitive) == nullptr &&
           is_due(*node);
  };
  // A row may lower its call to calls of another kind.
  while (std::ranges::any_of(program.live_nodes(), is_open)) {
    program = rewrite(program, [&](ir::Builder& builder, const Node& node, const Values& operands) {
      return is_open(&node) ? std::optional(implement(builder, node, operands, context))
                            : std::nullopt;
    });
  }
}

}  // namespace

void choose_integer_products(ir::Program& program, Context& context) {
  implement_calls(program, context, [](const Node& node) { return !is_float(node.type); });
}

void choose_implementations(ir::Program& program, Context& context) {
  implement_calls(program, context, [](const Node&) { return true; });
}

}  // namespace onnxfuse::compiler
