#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/math.h"

namespace onnxfuse::compiler {
namespace {

bool must_be_exact(const ir::Node& node) {
  return (node.is<ir::MatMul>() &&
          node.as<ir::MatMul>()->accuracy == ir::MatMul::Accuracy::Exact) ||
         (node.is<ir::Conv>() && node.as<ir::Conv>()->is_exact);
}

}  // namespace

void lower_precision(ir::Program& program, Context& context) {
  if (!context.target.precision) return;
  const DType half = *context.target.precision;
  const auto rule = [half](ir::Builder& builder, const ir::Node& node,
                           ir::Values operands) -> std::optional<ir::Value> {
    if (!node.is<ir::MatMul, ir::Conv, ir::Attention>() || node.type != DType::Float32)
      return std::nullopt;
    if (must_be_exact(node)) return std::nullopt;
    for (int i = 0; i < count_arrays(node); ++i) operands[i] = cast(operands[i], half);
    return widen(builder.add(node.primitive, half, node.shape, operands));
  };
  program = rewrite(program, rule);
}

}  // namespace onnxfuse::compiler
