#include "compiler/passes.h"
#include "core/util.h"
#include "ir/math.h"

namespace onnxfuse::compiler {
namespace {

// The integer convolutions run in float32, and have to stay exact.
bool holds_integers(const ir::Node& node) {
  const ir::Node* source = &node;
  while (source->is<ir::View, ir::Reshape, ir::Pad>() || source->is(ir::Op::Sub))
    source = source->operands[0];
  return source->is(ir::Op::Cast) && size_of(source->operand(0).type) == 1;
}

}  // namespace

ir::Program lower_precision(const ir::Program& program, DType half) {
  const auto rule = [half](ir::Builder& builder, const ir::Node& node,
                           ir::Values operands) -> std::optional<ir::Value> {
    if (!node.is<ir::MatMul, ir::Conv, ir::Attention>() || node.type != DType::Float32)
      return std::nullopt;
    if (holds_integers(node.operand(0))) return std::nullopt;
    // The bias and the mask of an attention stay as they are.
    for (int i = 0; i < std::min(length(operands), 3); ++i) operands[i] = cast(operands[i], half);
    return widen(builder.add(node.primitive, half, node.shape, operands));
  };
  return rewrite(program, rule);
}

}  // namespace onnxfuse::compiler
