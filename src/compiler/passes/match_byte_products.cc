// A product of dequantised operands is the product of their codes, scaled, wherever no scale or
// zero point changes along the depth.

#include <cmath>
#include <variant>

#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/element.h"
#include "core/util.h"
#include "ir/byte_products.h"
#include "ir/convolution.h"
#include "ir/encoding.h"
#include "ir/math.h"
#include "ir/variation.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;

// No sum of this many products of 9-bit integers overflows.
constexpr int64_t kLongestDepth = 1 << 15;

/// `(codes - zero) * scale`. The last two have a size of 1 wherever they do not vary.
struct Encoded {
  ir::Bytes bytes;
  Value scale;
};

// Whether every element is a value of `type`.
bool holds_only(DType type, Value x) {
  const Node& base = base_of(x.node());
  if (base.is(Op::Cast)) return base.operand(0).type == type;
  const auto* literal = base.as<ir::Literal>();
  return literal != nullptr && std::ranges::all_of(literal->elements, [&](ir::Scalar element) {
           const double number = element.known() ? ir::real_from_bits(*element.known()) : NAN;
           return number == std::round(number) && number >= lowest_integer(type) &&
                  number <= highest_integer(type);
         });
}

// If its parameters vary along no axis but `free_axis`.
std::optional<Encoded> as_encoded(Value x, std::optional<int> free_axis, ir::Variation& variation) {
  const auto peel = [&](Op op, double absent) {
    if (!base_of(x.node()).is(op)) return full_like(x, absent);
    return operand_in_view(std::exchange(x, operand_in_view(x, 0)), 1);
  };
  if (base_of(x.node()).is(Op::Promote)) x = operand_in_view(x, 0);
  if (x.type() != DType::Float32) return std::nullopt;
  const Value scale = peel(Op::Mul, 1);
  const Value zero = peel(Op::Sub, 0);
  const std::optional<Value> floats = narrow_floats_behind(x);
  if (!floats && !base_of(x.node()).is(Op::Cast)) return std::nullopt;
  const Value codes = floats ? *floats : operand_in_view(x, 0);
  const bool is_exact = floats ? kTensorFloat8s.has(codes.type()) && uniform_real(zero.node()) == 0
                               : kBytes.has(codes.type()) && holds_only(codes.type(), zero);
  if (!is_exact) return std::nullopt;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != free_axis && (variation.of(scale).has(axis) || variation.of(zero).has(axis)))
      return std::nullopt;
  }
  return Encoded{{codes, cast(variation.distinct(zero), DType::Int32)}, variation.distinct(scale)};
}

// The sums, unless no row of the table would multiply the codes as they are.
std::optional<Value> multiply_float8(const Node& node, Value left, Value right,
                                     const Target& target) {
  if (left.type() != right.type()) return std::nullopt;
  // So that no later pass takes the codes for floats to round.
  ir::Primitive exact = ir::MatMul{.accuracy = ir::MatMul::Accuracy::Exact};
  if (const auto* conv = node.as<ir::Conv>()) exact.emplace<ir::Conv>(*conv).is_exact = true;
  const Value call = left.builder().add(exact, DType::Float32, node.shape, {left, right});
  const bool has_row =
      is_call(call.node()) && !call.node().is_constant && target.choose(call) != nullptr;
  return has_row ? std::optional(call) : std::nullopt;
}

std::optional<Value> multiply_integers(const Node& node, const ir::Bytes& left,
                                       const ir::Bytes& right, const Target& target) {
  if (!kBytes.has(right.codes.type())) return std::nullopt;
  const auto* conv = node.as<ir::Conv>();
  ir::Builder& builder = left.codes.builder();
  ir::Values codes{as_bytes_of(DType::UInt8, left).codes, as_bytes_of(DType::Int8, right).codes};
  if (conv) codes.push_back(builder.integer(DType::UInt8, 0));
  const Value call = builder.add(node.primitive, DType::Int32, node.shape, codes);
  const Implementation* row = is_call(call.node()) ? target.choose(call) : nullptr;
  if (row == nullptr || !row->multiplies_bytes) return std::nullopt;
  return conv ? centred_convolution({left.codes, reshape(left.zero, {})}, right, *conv,
                                    ir::sizes_of(node.shape, 1, node.rank() - 1))
              : centred_matmul(left, right);
}

bool is_dequantized(const Node& x) {
  constexpr int kMostSteps = 16;
  const Node* node = &x;
  for (int step = 0; step < kMostSteps && size_of(node->type) > 1; ++step) {
    if (!node->is<ir::Map, ir::View, ir::Reshape, ir::Pad, ir::Gather>()) return false;
    node = node->operands[node->is<ir::Gather>() && node->operand(0).is<ir::Literal>() ? 1 : 0];
  }
  return size_of(node->type) == 1 && node->type != DType::Bool;
}

// Or else why not.
std::variant<Value, std::string_view> as_byte_product(const Node& node, const ir::Values& operands,
                                                      const Target& target,
                                                      ir::Variation& variation) {
  const auto* conv = node.as<ir::Conv>();
  const Value weights = operands[1];
  const int last = weights.rank() - 1;
  const ir::Dim depth =
      conv ? product(ir::sizes_of(weights.shape(), 1, last + 1)) : weights.size(-2);
  // A right operand that changes would be packed on every run.
  if (!weights.node().is_constant) return "its right operand is no constant";
  if (depth > kLongestDepth) return "its sums could overflow 32 bits";
  const auto left =
      as_encoded(operands[0], conv ? std::nullopt : std::optional(last - 1), variation);
  const auto right = left ? as_encoded(weights, conv ? 0 : last, variation) : std::nullopt;
  if (!right)
    return "its operands are not both bytes with one scale and zero point along the depth";

  const std::optional<Value> sums =
      kBytes.has(left->bytes.codes.type())
          ? multiply_integers(node, left->bytes, right->bytes, target)
          : multiply_float8(node, left->bytes.codes, right->bytes.codes, target);
  if (!sums) return kNoByteKernel;
  const Value scale = conv ? squeeze(right->scale, integers(1, last + 1)) : right->scale;
  return promote(cast(*sums, DType::Float32) * (left->scale * scale), node.type);
}

}  // namespace

void match_byte_products(ir::Program& program, Context& context) {
  const auto has_bytes = [](const Node& node) { return (kBytes | kTensorFloat8s).has(node.type); };
  if (std::ranges::none_of(program.nodes, has_bytes)) return;
  ir::Variation variation;
  program = rewrite(
      program,
      [&](ir::Builder&, const Node& node, const ir::Values& operands) -> std::optional<Value> {
        if (!node.is<ir::MatMul, ir::Conv>() || compute_type(node.type) != DType::Float32)
          return std::nullopt;
        const auto outcome = as_byte_product(node, operands, context.target, variation);
        if (const auto* product = std::get_if<Value>(&outcome)) return *product;
        if (is_dequantized(node.operand(1)))
          context.in_floats[node.origin] =
              is_dequantized(node.operand(0)) ? std::get<std::string_view>(outcome) : "";
        return std::nullopt;
      });
}

}  // namespace onnxfuse::compiler
