// Quantising never changes the order of two numbers, so it commutes with whatever only picks among
// them. Where it then meets a dequantisation of the same scale and zero point, both go.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;

// The largest pools and concatenations are far shallower, and recursion has to end somewhere.
constexpr int kMostPickingSteps = 64;

// If `x` is `op` of another value and a number, that number; and `x` becomes that value.
std::optional<double> peel_number(Value& x, Op op) {
  const std::optional<double> number =
      x.node().is(op) ? uniform_real(x.node().operand(1)) : std::nullopt;
  if (number) x = x.operand(0);
  return number;
}

/// Finds the codes of values for one type, scale and zero point.
class CodeFinder {
 public:
  CodeFinder(DType type, double scale, double zero) : type_(type), scale_(scale), zero_(zero) {}

  std::optional<Value> codes_of(Value x, int depth = 0) {
    if (const auto known = codes_.find(&x.node()); known != codes_.end()) return known->second;
    return codes_[&x.node()] = depth < kMostPickingSteps ? find(x, depth) : std::nullopt;
  }

 private:
  std::optional<Value> dequantised_codes(Value x) const {
    const double scale = peel_number(x, Op::Mul).value_or(1);
    const double zero = peel_number(x, Op::Sub).value_or(0);
    if (scale != scale_ || zero != zero_ || !x.node().is(Op::Cast) || x.operand(0).type() != type_)
      return std::nullopt;
    return x.operand(0);
  }

  static bool only_picks(const Node& node) {
    const auto* reduce = node.as<ir::Reduce>();
    return node.is<ir::View, ir::Reshape, ir::Pad, ir::Concat, ir::Gather>() || node.is(Op::Max) ||
           node.is(Op::Min) || node.is(Op::Select) ||
           (reduce != nullptr &&
            (reduce->reducer == ir::Reducer::Max || reduce->reducer == ir::Reducer::Min));
  }

  std::optional<Value> find(Value x, int depth) {
    if (const std::optional<double> number = uniform_real(x.node())) {
      // The maximum of a NaN and a number is not that of their codes.
      return std::isnan(*number) ? std::nullopt
                                 : std::optional(cast(round(x / scale_) + zero_, type_));
    }
    if (const std::optional<Value> codes = dequantised_codes(x)) return codes;
    if (!only_picks(x.node())) return std::nullopt;
    ir::Values operands = x.operands();
    for (Value& operand : operands) {
      const std::optional<Value> codes =
          is_float(operand.type()) ? codes_of(operand, depth + 1) : operand;
      if (!codes) return std::nullopt;
      operand = *codes;
    }
    return x.builder().add(x.node().primitive, type_, x.shape(), operands);
  }

  DType type_;
  double scale_;
  double zero_;
  std::map<const Node*, std::optional<Value>> codes_;
};

std::optional<Value> without_round_trip(const Node& node, Value x) {
  const double zero = peel_number(x, Op::Add).value_or(0);
  if (x.type() != DType::Float32 || !x.node().is(Op::Round)) return std::nullopt;
  x = x.operand(0);
  const double scale = peel_number(x, Op::Div).value_or(1);
  // Within these, a code survives being multiplied by its scale and divided again.
  const bool is_plain =
      scale > 0x1p-100 && scale < 0x1p100 && zero == std::round(zero) && std::abs(zero) <= 255;
  if (!is_plain || x.node().is_constant) return std::nullopt;
  return CodeFinder(node.type, scale, zero).codes_of(x);
}

}  // namespace

void keep_bytes(ir::Program& program, Context& /*context*/) {
  if (std::ranges::none_of(program.nodes, is_cast_to_bytes)) return;
  program = rewrite(program, [&](ir::Builder&, const Node& node, const ir::Values& operands) {
    return is_cast_to_bytes(node) ? without_round_trip(node, operands[0]) : std::nullopt;
  });
}

}  // namespace onnxfuse::compiler
