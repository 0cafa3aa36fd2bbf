#include "compiler/padding/demand.h"

#include <ranges>

#include "compiler/attention/programs.h"
#include "compiler/padding/at_padding.h"
#include "compiler/plan/regions.h"
#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Op;
using Role = ir::Attention::Role;
using Demand = std::vector<TokenAxes>;

constexpr std::string_view kMixes = "this step mixes positions";
constexpr std::string_view kSeesPadding = "the mask is not seen to hide the padded keys";

bool is_product(const Node& node) {
  return node.is<ir::MatMul, ir::GroupedMatMul, ir::Conv, ir::Attention>();
}

class DemandFinder {
 public:
  DemandFinder(const ir::Program& program, const TokenGrid& grid, const Padding& padding)
      : program_(program),
        grid_(grid),
        at_padding_(program, grid, padding),
        is_costly_(program.nodes.size()),
        asked_(program.nodes.size()),
        drops_padding_(program.nodes.size()) {
    result_.axes.resize(program.nodes.size());
  }

  Demands run() && {
    const std::vector<const Node*> nodes = program_.live_nodes();
    for (const Node* node : nodes) {
      is_costly_[node->id] =
          is_product(*node) ||
          std::ranges::any_of(node->operands, [&](const Node* x) { return is_costly(*x); });
    }
    for (const Node* output : program_.outputs) ask(*output, {});
    for (const Node* node : nodes | std::views::reverse) visit(*node);
    find_obstacles(nodes);
    return std::move(result_);
  }

 private:
  bool is_costly(const Node& node) const { return is_costly_[node.id]; }

  // A value's readers each have to be content with it.
  void ask(const Node& node, const Demand& demand) {
    std::optional<Demand>& asked = asked_[node.id];
    if (!asked) asked = demand;
    std::erase_if(*asked, [&](const TokenAxes& axes) { return !contains(demand, axes); });
  }

  // Masks and positions are not worth packing for a reader that would unpack them.
  void ask_if_costly(const Node& node, const Demand& demand) {
    ask(node, is_costly(node) ? demand : Demand());
  }

  void visit(const Node& node) {
    Demand& demand = result_.axes[node.id] = *asked_[node.id];
    if (demand.size() == 1 && !can_pack(node, demand[0])) demand.clear();
    if (demand.empty()) return visit_whole(node);
    for (int i = 0; i < length(node.operands); ++i) {
      const Node& operand = node.operand(i);
      if (demand.size() > 1) {
        ask_if_costly(operand, followed(node, i, demand));
      } else if (const auto axes = packed_operand(grid_, node, i, demand[0])) {
        const bool is_table = node.is<ir::Gather>() && i == 0;
        is_table ? ask_if_costly(operand, {*axes}) : ask(operand, {*axes});
      } else if (node.is<ir::Attention>() && known_equal(operand.shape[kKeyAxis], grid_.length())) {
        ask_if_costly(operand, {grid_.on_axes(0, kQueryAxis), grid_.on_axes(0, kKeyAxis)});
      } else {
        ask(operand, {});
      }
    }
  }

  Demand followed(const Node& node, int operand, const Demand& demand) const {
    Demand inner;
    for (const TokenAxes& axes : demand) {
      if (const auto own = grid_.in_operand(node, operand, axes)) inner.push_back(*own);
    }
    return inner;
  }

  void visit_whole(const Node& node) {
    for (int i = 0; i < length(node.operands); ++i) {
      const std::optional<TokenAxes> axes = !is_costly(node.operand(i)) ? std::nullopt
                                            : node.is<ir::View>()       ? picked_end(node)
                                                                        : masked_off(node, i);
      ask(node.operand(i), axes ? Demand{*axes} : Demand());
      if (axes) drops_padding_[node.id] = true;
    }
  }

  // The last nodes that are computed on padding: those that could not be packed when asked, and
  // those whose results have no tokens. The nodes before them only pass the need on.
  void find_obstacles(const std::vector<const Node*>& nodes) {
    std::vector<bool> has_tokens(program_.nodes.size());
    std::vector<bool> is_wasteful(program_.nodes.size());
    for (const Node* node : nodes) {
      const auto in_any_operand = [&](const std::vector<bool>& holds) {
        return std::ranges::any_of(node->operands, [&](const Node* x) { return holds[x->id]; });
      };
      has_tokens[node->id] = known_quotient(product(node->shape), grid_.rows() * grid_.length()) &&
                             (in_any_operand(has_tokens) || !grid_.axes_of(*node).empty());
      if (!result_.axes[node->id].empty() || drops_padding_[node->id]) continue;
      const bool wastes =
          in_any_operand(is_wasteful) || (is_product(*node) && in_any_operand(has_tokens));
      is_wasteful[node->id] = wastes && has_tokens[node->id];
      if (wastes && (!has_tokens[node->id] || !asked_[node->id]->empty()))
        result_.obstacles[node->origin] = node->is<ir::Attention>() ? kSeesPadding : kMixes;
    }
  }

  // The axes on which a selection or a product drops the operand's padding.
  std::optional<TokenAxes> masked_off(const Node& node, int operand) {
    for (const TokenAxes& axes : grid_.candidates(node.operand(operand))) {
      if (node.is(Op::Mul) && at_padding_.of(node.operand(1 - operand), axes).is_zero(node.type))
        return axes;
      if (node.is(Op::Select) && operand > 0) {
        const AtPadding::Fact condition = at_padding_.of(node.operand(0), axes);
        if (condition.exactly && condition.is_zero(DType::Bool) == (operand == 1)) return axes;
      }
      if (node.is<ir::MatMul>() && is_weighted_by_mask(node, operand, axes)) return axes;
    }
    return std::nullopt;
  }

  // As when tokens are pooled by a product with the mask.
  bool is_weighted_by_mask(const Node& matmul, int operand, TokenAxes axes) {
    const int last = matmul.rank() - 1;
    if (axes.position.axis != last - operand || (axes.row && axes.row->axis >= last - 1))
      return false;
    const Node& weights = matmul.operand(1 - operand);
    axes.position.axis = last - (1 - operand);
    return at_padding_.of(weights, axes).is_zero(weights.type);
  }

  // The axes of whose positions a view reads only the first or the last.
  std::optional<TokenAxes> picked_end(const Node& node) {
    const ir::View& view = *node.as<ir::View>();
    for (const TokenAxes& axes : grid_.axes_of(node.operand(0))) {
      const int axis = axes.position.axis;
      const RowEnds ends{known_equal(view.starts[axis], 0),
                         known_equal(view.starts[axis], grid_.length() - 1)};
      if (ends == RowEnds() || std::ranges::count(view.axes, axis, &ir::View::Axis::source) > 0)
        continue;
      result_.ends = result_.ends | ends;
      return axes;
    }
    return std::nullopt;
  }

  bool can_pack(const Node& node, const TokenAxes& axes) {
    if (node.is<ir::Gather>()) return true;
    if (node.is<ir::MatMul>()) return can_pack_product(node, axes);
    const std::optional<TokenAxes> inner =
        node.operands.empty() ? std::nullopt : grid_.in_operand(node, 0, axes);
    if (!inner || !node.is<ir::Attention>()) return inner.has_value();
    return inner == grid_.on_axes(0, kQueryAxis) && hides_padded_keys(node);
  }

  bool can_pack_product(const Node& node, const TokenAxes& axes) const {
    const auto is_packed = [&](int i) { return grid_.in_operand(node, i, axes).has_value(); };
    if (is_packed(0) == is_packed(1)) return is_packed(0);
    const Node& shared = node.operand(is_packed(0) ? 1 : 0);
    const bool has_tokens = is_costly(shared) && !grid_.axes_of(shared).empty();
    if (has_tokens || axes.position.axis < node.rank() - 2) return false;
    return !has_matrices_by_row(node, axes) || grid_.is_same_in_all_rows(shared, *axes.row);
  }

  bool hides_padded_keys(const Node& attention) {
    const std::vector<Role>& roles = attention.as<ir::Attention>()->programs;
    const ir::Dims sizes{grid_.rows(), grid_.length(), grid_.length()};
    const ir::Dims& queries = attention.operand(0).shape;
    return !roles.empty() && roles[0] == Role::Scores && !contains(roles, Role::Lengths) &&
           known_equal(sizes, ir::Dims{queries[0], queries[2], attention.operand(1).shape[2]}) &&
           at_padding_.of(*programs_of(attention)[0], grid_.on_axes(0, kKeyAxis)).hides();
  }

  const ir::Program& program_;
  const TokenGrid& grid_;
  AtPadding at_padding_;
  std::vector<bool> is_costly_;  // By node: whether it is a product, or follows one.
  std::vector<std::optional<Demand>> asked_;
  std::vector<bool> drops_padding_;
  Demands result_;
};

}  // namespace

std::optional<TokenAxes> packed_operand(const TokenGrid& grid, const Node& node, int operand,
                                        const TokenAxes& axes) {
  // Keys and values lie as the queries do.
  const bool is_array = node.is<ir::Attention>() && operand < ir::Attention::kArrays;
  return grid.in_operand(node, is_array ? 0 : operand, axes);
}

bool has_matrices_by_row(const Node& node, const TokenAxes& axes) {
  return node.is<ir::MatMul>() && axes.row && axes.row->axis < node.rank() - 2;
}

Demands find_demands(const ir::Program& program, const TokenGrid& grid, const Padding& padding) {
  return DemandFinder(program, grid, padding).run();
}

}  // namespace onnxfuse::compiler
