#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Reducer;
using ir::Value;

constexpr int64_t kBlock = 32;

// A smaller matrix stays in a cache, and may be one such as a router's that needs its accuracy.
constexpr double kLeastWeights = 1 << 16;

// The functions below take float32 [columns, blocks, kBlock], and give what the codes stand for.
// Folding stops at the codes and the scales, for what follows them is larger.

Value nearest_codes(Value blocks, Value scales) {
  return where(equal(scales, 0), 0, round(blocks / scales));
}

Value as_int8(Value blocks) {
  const Value scales = reduce(Reducer::Max, abs(blocks), {2}) / 127;
  return cast(cast(nearest_codes(blocks, scales), DType::Int8), DType::Float32) * scales;
}

// The element that is farthest from zero becomes -8, so that all sixteen codes are of use.
Value as_int4(Value blocks) {
  const Value lowest = reduce(Reducer::Min, blocks, {2});
  const Value highest = reduce(Reducer::Max, blocks, {2});
  const Value scales = where(-lowest > highest, lowest, highest) / -8;
  const Value codes = cast(clamp(nearest_codes(blocks, scales) + 8, 0, 15), DType::UInt8);
  const Value bytes = slice(codes, 2, 0, kBlock / 2) | slice(codes, 2, kBlock / 2, kBlock / 2) << 4;

  const Value shifts = blocks.builder().literal(DType::UInt8, {2, 1}, {0, 4});
  const Value nibbles = unsqueeze(bytes, {2}) >> shifts & 15;
  return (cast(nibbles, DType::Float32) - 8) * unsqueeze(scales, {2});
}

bool has_large_float_weights(const ir::Node& node) {
  const auto* matmul = node.as<ir::MatMul>();
  if (matmul == nullptr || node.rank() != 2 || compute_type(node.type) != DType::Float32 ||
      matmul->accuracy == ir::MatMul::Accuracy::Exact)
    return false;
  const ir::Node& weights = node.operand(1);
  return weights.is_constant && base_of(weights).is<ir::Constant>() &&
         ir::estimate(weights.shape) >= kLeastWeights && weights.shape[0] % kBlock == 0;
}

}  // namespace

void quantize_weights(ir::Program& program, Context& context) {
  if (!context.target.weights) return;
  const auto rule = [&](ir::Builder& builder, const ir::Node& node,
                        const ir::Values& operands) -> std::optional<Value> {
    if (!has_large_float_weights(node)) return std::nullopt;
    const Value columns = widen(transpose(operands[1], {1, 0}));
    const Value blocks = split_axis(columns, 1, {columns.size(1) / kBlock, kBlock});
    const Value weights = context.target.weights == DType::Int8 ? as_int8(blocks) : as_int4(blocks);
    const Value matrix = reshape(promote(weights, node.type), columns.shape());
    return builder.clone(node, {operands[0], transpose(matrix, {1, 0})});
  };
  program = rewrite(program, rule);
}

}  // namespace onnxfuse::compiler
