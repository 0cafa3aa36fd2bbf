#include <map>

#include "compiler/passes/passes.h"
#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Value;

/// One node for each member of a family, all in the same role.
using Siblings = std::vector<const Node*>;

std::vector<Siblings> find_siblings(const ir::Program& program, const Target& target) {
  std::vector<Siblings> families;
  for (const Node* node : program.live_nodes()) {
    const Implementation* row = node->is<ir::MatMul>() ? target.find(node->primitive) : nullptr;
    // Those of floats are for `merge_layers` to join, or to leave.
    if (row == nullptr || !row->join || node->is_constant || node->rank() != 2 ||
        !node->operand(1).is_constant || is_float(node->operand(1).type))
      continue;
    const auto family = std::ranges::find_if(families, [&](const Siblings& siblings) {
      return siblings[0]->operands[0] == node->operands[0] && siblings[0]->type == node->type &&
             siblings[0]->as<ir::MatMul>()->fields() == node->as<ir::MatMul>()->fields();
    });
    (family == families.end() ? families.emplace_back() : *family).push_back(node);
  }
  std::erase_if(families, [](const Siblings& siblings) { return siblings.size() == 1; });
  return families;
}

Siblings operands_of(const Siblings& nodes, int index) {
  return map_to_vector(nodes, [&](const Node* node) { return node->operands[index]; });
}

bool are_one_map(const Siblings& nodes) {
  return std::ranges::all_of(nodes, [&](const Node* node) {
    return node->is<ir::Map>() && node->is(nodes[0]->as<ir::Map>()->op) &&
           node->type == nodes[0]->type && node->operands.size() == nodes[0]->operands.size() &&
           node->operand(0).type == nodes[0]->operand(0).type;
  });
}

bool is_one_row(const Node& node) {
  return node.rank() > 0 && known_equal(product(node.shape), node.shape.back());
}

bool repeats_a_scalar(const Node& node) {
  return node.is<ir::View>() && known_equal(product(node.operand(0).shape), 1);
}

bool repeats_a_row(const Node& node) {
  const auto* view = node.as<ir::View>();
  return view != nullptr && is_one_row(node.operand(0)) &&
         known_equal(node.shape.back(), node.operand(0).shape.back()) &&
         view->axes.back().source == node.operand(0).rank() - 1 &&
         known_equal(view->axes.back().step, 1);
}

/// What each member has for each of its columns, as one vector can hold it for all: constants side
/// by side, a scalar that all share, or the same arithmetic on such.
struct ByColumn {
  enum class Form : uint8_t { Constants, SharedScalar, Arithmetic };

  Form form;
  Siblings nodes;
  std::vector<ByColumn> operands;

  static std::optional<ByColumn> of(const Siblings& nodes, int depth = 0) {
    constexpr int kMostDepth = 6;
    const auto all = [&](auto holds) {
      return std::ranges::all_of(nodes, [&](const Node* node) { return holds(*node); });
    };
    if (all([&](const Node& x) {
          return repeats_a_scalar(x) && x.operands[0] == nodes[0]->operands[0];
        }))
      return ByColumn{Form::SharedScalar, nodes};
    if (all([](const Node& x) {
          return repeats_a_scalar(x) ? x.operand(0).is_constant : is_one_row(x) && x.is_constant;
        }))
      return ByColumn{Form::Constants, nodes};
    if (all(repeats_a_row)) return of(operands_of(nodes, 0), depth);
    if (!are_one_map(nodes) || !all(is_one_row) || depth == kMostDepth) return std::nullopt;
    ByColumn map{Form::Arithmetic, nodes};
    for (int i = 0; i < length(nodes[0]->operands); ++i) {
      std::optional<ByColumn> operand = of(operands_of(nodes, i), depth + 1);
      if (!operand) return std::nullopt;
      map.operands.push_back(std::move(*operand));
    }
    return map;
  }
};

/// What all the members next do alike to their products: a reshape, or a map whose operands are
/// those or else go by column.
struct CommonStep {
  Siblings nodes;
  std::vector<std::optional<ByColumn>> operands;

  static std::optional<CommonStep> after(const Siblings& last, const std::vector<Siblings>& users) {
    CommonStep step;
    for (const Node* node : last) {
      if (users[node->id].size() != 1 || users[node->id][0] == nullptr) return std::nullopt;
      const Node* next = step.nodes.emplace_back(users[node->id][0]);
      const auto rows_of = [](const Node* x) { return ir::sizes_of(x->shape, 0, x->rank() - 1); };
      if (next->rank() == 0 || !known_equal(next->shape.back(), node->shape.back()) ||
          !known_equal(rows_of(next), rows_of(step.nodes[0])))
        return std::nullopt;
    }
    if (std::ranges::all_of(step.nodes, [](const Node* x) { return x->is<ir::Reshape>(); }))
      return step;
    if (!are_one_map(step.nodes)) return std::nullopt;
    for (int i = 0; i < length(step.nodes[0]->operands); ++i) {
      const Siblings operands = operands_of(step.nodes, i);
      step.operands.push_back(operands == last ? std::nullopt : ByColumn::of(operands));
      if (operands != last && !step.operands.back()) return std::nullopt;
    }
    return step;
  }
};

struct Family {
  Siblings products;
  std::vector<CommonStep> steps;
  std::optional<Value> joined;

  const Siblings& ends() const { return steps.empty() ? products : steps.back().nodes; }
};

class Joiner {
 public:
  Joiner(const ir::Program& program, const std::vector<Siblings>& products, Context& context)
      : context_(context) {
    std::vector<Siblings> users(program.nodes.size());
    for (const Node* output : program.outputs) users[output->id].push_back(nullptr);
    for (const Node* node : program.live_nodes()) {
      for (const Node* operand : node->operands) intern(users[operand->id], node);
    }
    for (const Siblings& siblings : products) {
      Family& family = families_.emplace_back(Family{siblings});
      while (auto step = CommonStep::after(family.ends(), users))
        family.steps.push_back(std::move(*step));
      for (const Node* end : family.ends()) family_of_[end] = length(families_) - 1;
    }
  }

  std::optional<Value> rewrite_node(ir::Builder& builder, const Node& node,
                                    const ir::Values& operands) {
    for (int i = 0; i < length(operands); ++i) copies_.emplace(node.operands[i], operands[i]);
    const auto found = family_of_.find(&node);
    if (found == family_of_.end()) return std::nullopt;
    Family& family = families_[found->second];
    if (!family.joined) family.joined = join(builder, family);
    ir::Dim start = 0;
    for (auto end = family.ends().begin(); *end != &node; ++end) start += (*end)->shape.back();
    return slice(*family.joined, node.rank() - 1, start, node.shape.back());
  }

 private:
  // What the members share has been rewritten already, but their constants may not have been.
  Value copy(ir::Builder& builder, const Node& node) {
    if (const auto known = copies_.find(&node); known != copies_.end()) return known->second;
    const ir::Values operands =
        map_to_vector(node.operands, [&](const Node* operand) { return copy(builder, *operand); });
    return copies_.emplace(&node, builder.clone(node, operands)).first->second;
  }

  Value join(ir::Builder& builder, const ByColumn& part, ir::Dim columns) {
    const auto row_of = [&](const Node* node, ir::Dim size) {
      return repeats_a_scalar(*node)
                 ? broadcast_to(reshape(copy(builder, node->operand(0)), {}), {size})
                 : reshape(copy(builder, *node), {size});
    };
    if (part.form == ByColumn::Form::SharedScalar) return row_of(part.nodes[0], columns);
    if (part.form == ByColumn::Form::Constants)
      return compact(ir::concat(
          map_to_vector(part.nodes, [&](const Node* x) { return row_of(x, x->shape.back()); }), 0));
    return builder.add(part.nodes[0]->primitive, part.nodes[0]->type, {columns},
                       map_to_vector(part.operands, [&](const ByColumn& operand) {
                         return join(builder, operand, columns);
                       }));
  }

  Value join(ir::Builder& builder, const Family& family) {
    const Node& first = *family.products[0];
    std::vector<int>& absorbed = context_.absorbed[first.origin];
    builder.set_origin(first.origin);
    Value joined =
        context_.target.find(first.primitive)
            ->join(map_to_vector(family.products, [&](const Node* product) {
              absorbed.push_back(product->origin);
              return builder.clone(*product, map_to_vector(product->operands, [&](const Node* x) {
                return copy(builder, *x);
              }));
            }));
    for (const auto& [nodes, operands] : family.steps) {
      for (const Node* node : nodes) absorbed.push_back(node->origin);
      builder.set_origin(nodes[0]->origin);
      ir::Dims shape = nodes[0]->shape;
      shape.back() = joined.size(-1);
      const ir::Values values = map_to_vector(operands, [&](const std::optional<ByColumn>& part) {
        return part ? broadcast_to(join(builder, *part, shape.back()), shape) : joined;
      });
      joined = operands.empty() ? reshape(joined, shape)
                                : builder.add(nodes[0]->primitive, nodes[0]->type, shape, values);
    }
    return joined;
  }

  Context& context_;
  std::vector<Family> families_;
  std::map<const Node*, int> family_of_;  // By the ends of their common steps.
  std::map<const Node*, Value> copies_;
};

}  // namespace

void join_siblings(ir::Program& program, Context& context) {
  const std::vector<Siblings> products = find_siblings(program, context.target);
  if (products.empty()) return;
  Joiner joiner(program, products, context);
  program = rewrite(program, std::bind_front(&Joiner::rewrite_node, &joiner));
}

}  // namespace onnxfuse::compiler
