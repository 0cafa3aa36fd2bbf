#include "compiler/padding/at_padding.h"

#include <cmath>

#include "compiler/padding/affine_index.h"
#include "compiler/plan/regions.h"
#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Op;
using Fact = AtPadding::Fact;

// Half of what the mildest masks in use add.
constexpr double kHidingCeiling = -5'000;

// Masks take a few dozen steps to make. This bounds the recursion, and the work on anything else.
constexpr int kMostVisits = 1000;

Fact exact_fact(DType type, ir::Scalar value) {
  if (!value.known()) return {};
  return {*value.known(), is_float(type) ? ir::real_from_bits(*value.known()) : 0};
}

double ceiling_of(Op op, std::span<const Fact> in) {
  const Fact& a = in[0];
  const Fact& b = in.back();
  const auto is_factor = [](const Fact& x) { return x.exactly && x.ceiling > 0; };
  switch (op) {
    case Op::Cast:
    case Op::Promote:
      return a.ceiling;
    case Op::Add:
      return a.ceiling + b.ceiling;
    case Op::Sub:
      return b.exactly ? a.ceiling - b.ceiling : b.ceiling == 0 ? a.ceiling : HUGE_VAL;
    case Op::Mul:
      return is_factor(a) || is_factor(b) ? a.ceiling * b.ceiling : 0;
    case Op::Div:
      return is_factor(b) ? a.ceiling / b.ceiling : 0;
    case Op::Min:
      return std::min(a.ceiling, b.ceiling);
    case Op::Max:
      return std::max(a.ceiling, b.ceiling);
    case Op::Select:
      return std::max(in[1].ceiling, b.ceiling);
    default:
      return 0;
  }
}

Fact fact_of_map(const Node& node, std::span<const Fact> in) {
  const Op op = node.as<ir::Map>()->op;
  if (std::ranges::all_of(in, [](const Fact& x) { return x.exactly.has_value(); })) {
    std::array<ir::Scalar, 3> x;
    std::ranges::transform(in, x.begin(), [](const Fact& each) { return *each.exactly; });
    return exact_fact(node.type,
                      compute(op, node.operands.back()->type, node.type, x[0], x[1], x[2]));
  }
  if (op == Op::Select && in[0].exactly) return in[in[0].is_zero(DType::Bool) ? 2 : 1];
  for (const Fact& x : in) {
    if ((op == Op::Mul || op == Op::And) && x.is_zero(node.type)) return x;
    if (op == Op::Or && node.type == DType::Bool && x.exactly && !x.is_zero(node.type)) return x;
  }
  return {std::nullopt, is_float(node.type) ? ceiling_of(op, in) : 0};
}

bool equals_one(const Node& node) {
  const std::optional<ir::Scalar> value =
      node.is(Op::Equal) ? uniform_value(node.operand(1)) : std::nullopt;
  return value && known_equal(*value, 1);
}

}  // namespace

bool Fact::is_zero(DType type) const {
  return exactly && (is_float(type) ? ceiling == 0 : known_equal(*exactly, 0));
}

bool Fact::hides() const { return ceiling <= kHidingCeiling; }

AtPadding::AtPadding(const ir::Program& program, const TokenGrid& grid, const Padding& padding)
    : grid_(grid), padding_(padding), follows_mask_(program.nodes.size()) {
  for (const Node* node : program.live_nodes()) {
    const auto follows = [&](const Node* operand) -> bool { return follows_mask_[operand->id]; };
    follows_mask_[node->id] = node->is<ir::Input>()
                                  ? node->as<ir::Input>()->index == padding.mask
                                  : !is_call(*node) && std::ranges::any_of(node->operands, follows);
  }
}

Fact AtPadding::of(const Node& node, const TokenAxes& axes) {
  visits_left_ = kMostVisits;
  return derive(node, axes);
}

Fact AtPadding::derive(const Node& node, const TokenAxes& axes) {
  if (const std::optional<ir::Scalar> value = uniform_value(node))
    return exact_fact(node.type, *value);
  if (!follows_mask_[node.id] || --visits_left_ < 0) return {};
  if (node.is<ir::Input>()) return axes == grid_.on_axes(0, 1) ? exact_fact(node.type, 0) : Fact{};
  if (node.is<ir::Gather>()) return of_gather(node, axes);
  if (!padding_.tables.positions && is_below_count(node, axes)) return exact_fact(node.type, 0);
  if (node.is<ir::Map>()) {
    return fact_of_map(node, map_to_vector(node.operands, [&](const Node* operand) {
                         return derive(*operand, axes);
                       }));
  }
  const std::optional<TokenAxes> inner =
      node.is<ir::View, ir::Reshape, ir::Copy>() ? grid_.in_operand(node, 0, axes) : std::nullopt;
  return inner ? derive(node.operand(0), *inner) : Fact{};
}

// Whether it compares each position with the sum of its row of the mask, as fused operators do.
bool AtPadding::is_below_count(const Node& node, const TokenAxes& axes) const {
  if (!node.is(Op::Less) || !contains(grid_.candidates(node), axes) ||
      !is_coordinate(node.operand(0), axes.position.axis))
    return false;
  std::optional<Digit> row = axes.row;
  const Node* x = &node.operand(1);
  for (int sums = 0; !is_float(x->type); x = x->operands[0]) {
    if (x->is<ir::Input>())
      return sums == 1 && follows_mask_[x->id] && row == grid_.on_axes(0, 1).row;
    const bool is_sum = x->is<ir::Reduce>() && x->as<ir::Reduce>()->reducer == ir::Reducer::Sum &&
                        known_equal(x->operand(0).shape, ir::Dims{grid_.rows(), grid_.length()});
    if (is_sum) ++sums;
    const bool keeps_count = x->is(Op::Cast) || (sums == 0 ? x->is<ir::View>() : equals_one(*x));
    if (!is_sum && !keeps_count) break;
    if (row) row = grid_.row_in_operand(*x, 0, *row);
  }
  return false;
}

Fact AtPadding::of_gather(const Node& node, const TokenAxes& axes) {
  std::optional<ir::Dims> strides = strides_of_gather(node);
  if (!strides || !contains(grid_.candidates(node), axes)) return {};
  const auto take_digit = [&](const Digit& digit, ir::Dim size) -> std::optional<Digit> {
    const ir::Dim stride = std::exchange((*strides)[digit.axis], 0);
    if (known_equal(stride, 0)) return std::nullopt;
    return TokenGrid::digit_at(node.operand(0).shape, stride, size);
  };
  const std::optional<Digit> position = take_digit(axes.position, grid_.length());
  const std::optional<Digit> row = axes.row ? take_digit(*axes.row, grid_.rows()) : std::nullopt;
  const bool moves_by_tokens_alone =
      position && (row || !axes.row) && known_equal(*strides, ir::Dims(strides->size()));
  return moves_by_tokens_alone ? derive(node.operand(0), {row, *position}) : Fact{};
}

}  // namespace onnxfuse::compiler
