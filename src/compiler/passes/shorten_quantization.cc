// Quantising is `cast(round(x / scale) + zero)`. Spelt so, it costs more than a shallow product.
#include <algorithm>
#include <cmath>

#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;

// Adding this leaves no bits for a fraction. A number too large for that saturates all the same.
constexpr double kRoundingShift = 0x1.8p23;

// Those of a product of bytes, perhaps less what its zero points add.
bool is_integer_sums(const Node& node) {
  if (node.type != DType::Int32) return false;
  const bool passes_on = node.is<ir::View, ir::Reshape>() || node.is(Op::Add) || node.is(Op::Sub);
  return node.is<ir::MatMul, ir::Conv>() || (passes_on && is_integer_sums(node.operand(0)));
}

// `x / scale`, with the division done on the constants that scale, shift and clip integer sums.
std::optional<Value> divided_in_constants(Value x, double scale) {
  const Node& node = x.node();
  if (node.is<ir::View, ir::Reshape>()) {
    const std::optional<Value> moved = divided_in_constants(x.operand(0), scale);
    return moved ? std::optional(x.with_operands({*moved})) : std::nullopt;
  }
  if (!node.is<ir::Map>() || node.operands.size() != 2 || !base_of(node.operand(1)).is_constant)
    return std::nullopt;
  const Value constant = x.operand(1) / scale;
  if (node.is(Op::Mul)) {
    const Node& sums = node.operand(0);
    return sums.is(Op::Cast) && is_integer_sums(sums.operand(0))
               ? std::optional(x.operand(0) * constant)
               : std::nullopt;
  }
  if (!node.is(Op::Add) && !node.is(Op::Max) && !node.is(Op::Min)) return std::nullopt;
  const std::optional<Value> inner = divided_in_constants(x.operand(0), scale);
  if (!inner) return std::nullopt;
  return node.is(Op::Add) && base_of(inner->node()).is(Op::Mul)
             ? mul_add(operand_in_view(*inner, 0), operand_in_view(*inner, 1), constant)
             : x.with_operands({*inner, constant});
}

// A product with the reciprocal, corrected once by its exact remainder, is the rounded quotient.
// Only the sign of a zero, and quotients far below a half, may differ.
Value divided_by_reciprocal(Value x, Value scale) {
  const Value size = abs(scale);
  const Value to_normal =
      where(size < 0x1p-64, 0x1p64, where(size > 0x1p64, 0x1p-64, full_like(size, 1)));
  x = x * to_normal;
  scale = scale * to_normal;
  const Value reciprocal = 1 / scale;
  const Value first = x * reciprocal;
  const Value corrected = mul_add(mul_add(first, -scale, x), reciprocal, first);
  return where(equal(corrected, corrected), corrected, first);
}

Value cheaper_quotient(Value quotient, const Target& target) {
  if (!quotient.node().is(Op::Div)) return quotient;
  const Value x = quotient.operand(0);
  const Value scale = quotient.operand(1);
  if (const auto number = uniform_real(scale.node()); number > 0x1p-64 && number < 0x1p64) {
    if (const std::optional<Value> folded = divided_in_constants(x, *number)) return *folded;
  }
  const bool is_shared = known_equal(product(base_of(scale.node()).shape), 1);
  return target.divides_slowly && is_shared ? divided_by_reciprocal(x, scale) : quotient;
}

bool is_zero_point(const Node& node) {
  if (const std::optional<double> number = uniform_real(node))
    return *number == std::round(*number) && std::abs(*number) <= 255;
  return base_of(node).is(Op::Cast) && kBytes.has(base_of(node).operand(0).type);
}

std::optional<Value> shortened(Value x, DType type, const Target& target) {
  const bool has_zero = x.node().is(Op::Add) && is_zero_point(x.node().operand(1));
  const Value zero = has_zero ? x.operand(1) : full_like(x, 0);
  if (has_zero) x = x.operand(0);
  if (!x.node().is(Op::Round)) return std::nullopt;
  return cast(cheaper_quotient(x.operand(0), target) + kRoundingShift + (zero - kRoundingShift),
              type);
}

}  // namespace

void shorten_quantization(ir::Program& program, Context& context) {
  const auto is_due = [](const Node& node) { return is_cast_to_bytes(node) && !node.is_constant; };
  if (std::ranges::none_of(program.nodes, is_due)) return;
  program = rewrite(program, [&](ir::Builder&, const Node& node, const ir::Values& operands) {
    return is_due(node) ? shortened(operands[0], node.type, context.target) : std::nullopt;
  });
}

}  // namespace onnxfuse::compiler
