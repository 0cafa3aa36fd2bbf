#include "compiler/passes.h"
#include "core/util.h"
#include "ir/math.h"

namespace onnxfuse::compiler {

ir::Program lower_precision(const ir::Program& program, DType half) {
  return rewrite(program,
                 [half](ir::Builder& builder, const ir::Node& node,
                        const ir::Values& operands) -> std::optional<ir::Value> {
                   if (!node.is<ir::MatMul, ir::Conv>() || node.type != DType::Float32)
                     return std::nullopt;
                   const ir::Values narrowed =
                       map_to_vector(operands, [&](ir::Value x) { return cast(x, half); });
                   return widen(builder.add(node.primitive, half, node.shape, narrowed));
                 });
}

}  // namespace onnxfuse::compiler
