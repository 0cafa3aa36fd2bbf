#include <map>

#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;
using ir::Values;

bool is_stored(const Node& node) {
  return base_of(node).is<ir::Constant, ir::Literal>() && base_of(node).is_constant;
}

bool varies_by_channel_only(const Node& node) {
  return is_stored(node) && std::ranges::all_of(integers(0, node.rank() - 1),
                                                [&](int axis) { return is_broadcast(node, axis); });
}

Value remake(ir::Builder& builder, const Node& stored) {
  return builder.clone(stored, map_to_vector(stored.operands, [&](const Node* operand) {
                         return remake(builder, *operand);
                       }));
}

/// A product with stored weights, and the steps that then scale and shift each of its channels.
struct Layer {
  const Node* product;
  std::vector<const Node*> steps;

  const Node& end() const { return steps.empty() ? *product : *steps.back(); }
};

// Only a convolution's scales are folded: those of a matmul cost nothing where they are.
bool continues(const Layer& layer, const Node& step) {
  const Node& last = layer.end();
  if (step.rank() == 0 || !known_equal(step.shape.back(), last.shape.back())) return false;
  const bool is_convolution = layer.product->is<ir::Conv>();
  if (step.is<ir::Reshape>() || (step.is(Op::Promote) && is_convolution)) return true;
  if (step.is<ir::View>()) return keeps_order(step);
  const bool commutes = step.is(Op::Add) || (is_convolution && step.is(Op::Mul));
  const bool is_affine = commutes || (is_convolution && (step.is(Op::Sub) || step.is(Op::MulAdd)));
  return is_affine && (commutes || step.operands[0] == &last) &&
         std::ranges::all_of(step.operands, [&](const Node* operand) {
           return operand == &last || varies_by_channel_only(*operand);
         });
}

/// The weights of a layer with its channels first, and what is added to each channel.
struct Parameters {
  Value weights;
  std::optional<Value> shift;
};

Parameters fold_steps(ir::Builder& builder, const Layer& layer) {
  const Value given = remake(builder, layer.product->operand(1));
  const Value weights = layer.product->is<ir::Conv>() ? given : transpose(given, {1, 0});
  std::optional<Value> scale;
  std::optional<Value> shift;
  for (const Node* last = layer.product; const Node* step : layer.steps) {
    Values terms;
    for (const Node* operand : step->operands) {
      if (operand == last) continue;
      Value term = remake(builder, *operand);
      while (term.rank() > 1) term = pick(term, 0, 0);
      terms.push_back(widen(term));
    }
    last = step;
    if (step->is(Op::Mul) || step->is(Op::MulAdd)) {
      scale = scale ? *scale * terms[0] : terms[0];
      if (shift) shift = *shift * terms[0];
    }
    if (terms.empty() || step->is(Op::Mul)) continue;
    const Value added = step->is(Op::Sub) ? -terms.back() : terms.back();
    shift = shift ? *shift + added : added;
  }
  const DType type = weights.type();
  return {scale ? promote(widen(weights) * along_axis(*scale, 0, weights.rank()), type) : weights,
          shift ? std::optional(promote(*shift, type)) : std::nullopt};
}

bool wants_merging(const Target& target, const Node& product) {
  return std::ranges::any_of(target.implementations, [&](const Implementation& row) {
    return row.wants_merged_layers && row.kind == kind_of(product.primitive);
  });
}

class Merger {
 public:
  Merger(const ir::Program& program, Context& context) : absorbed_(context.absorbed) {
    std::vector<std::vector<const Node*>> users(program.nodes.size());
    for (const Node* output : program.outputs) users[output->id].push_back(nullptr);
    const std::vector<const Node*> nodes = program.live_nodes();
    for (const Node* node : nodes) {
      for (const Node* operand : node->operands) users[operand->id].push_back(node);
    }
    for (const Node* node : nodes) {
      const bool is_layer =
          (node->is<ir::Conv>() || (node->is<ir::MatMul>() && node->rank() == 2)) &&
          is_float(node->operand(0).type);
      if (!is_layer || !is_stored(node->operand(1)) || !node->operand(1).is_constant) continue;
      if (!wants_merging(context.target, *node)) continue;
      Layer layer{node};
      for (const auto* next = &users[node->id];
           next->size() == 1 && next->front() && continues(layer, *next->front());
           next = &users[layer.end().id]) {
        layer.steps.push_back(next->front());
      }
      while (layer.end().type != node->type) layer.steps.pop_back();
      // Matmuls of one input are a family, but for those whose ReLU the library can then fuse.
      const bool is_alone = node->is<ir::Conv>() || is_rectified(layer.end(), users);
      const Node* key = is_alone ? node : node->operands[0];
      std::vector<Layer>& family = families_[{key, is_alone}];
      ends_[&layer.end()] = {{key, is_alone}, length(family)};
      family.push_back(std::move(layer));
    }
  }

  std::optional<Value> rewrite_node(ir::Builder& /*builder*/, const Node& node,
                                    const Values& operands) {
    if (node.is<ir::MatMul, ir::Conv>()) inputs_.emplace(&node, operands[0]);
    const auto found = ends_.find(&node);
    if (found == ends_.end()) return std::nullopt;
    const auto [key, index] = found->second;
    const std::vector<Layer>& family = families_[key];
    const auto [results, is_new] = results_.try_emplace(key);
    if (is_new) results->second = compute(family, inputs_.at(family[index].product));
    return reshape(results->second[index], node.shape);
  }

 private:
  using Key = std::pair<const Node*, bool>;

  static bool is_rectified(const Node& node, const std::vector<std::vector<const Node*>>& users) {
    const std::vector<const Node*>& next = users[node.id];
    return next.size() == 1 && next[0] != nullptr && next[0]->is(Op::Max);
  }

  Values compute(const std::vector<Layer>& family, Value input) {
    ir::Builder& builder = input.builder();
    const Node& first = *family[0].product;
    const auto members =
        map_to_vector(family, [&](const Layer& layer) { return fold_steps(builder, layer); });
    // The steps of a lone matmul may run apart from it, and keep their own origin.
    const int last_origin = family[0].end().origin;
    for (const Layer& layer : family) {
      absorbed_[first.origin].push_back(layer.product->origin);
      if (family.size() == 1 && first.is<ir::MatMul>()) break;
      for (const Node* step : layer.steps) absorbed_[first.origin].push_back(step->origin);
    }
    const auto as_first = [&](const auto& make) {
      builder.set_origin(first.origin);
      const Value product = make();
      builder.set_origin(last_origin);
      return product;
    };
    if (first.is<ir::Conv>()) {
      const Value product =
          as_first([&] { return builder.clone(first, {input, members[0].weights}); });
      return {members[0].shift ? product + *members[0].shift : product};
    }

    // Each channel's weights lie together, as both the library and a reduction prefer.
    Value weights = concat(map_to_vector(members, std::mem_fn(&Parameters::weights)), 0);
    if (!lies_densely(weights.node())) weights = compact(weights);
    const auto shift_of = [&](const Parameters& member) {
      return member.shift.value_or(full(builder, first.type, {member.weights.size(0)}, -0.0));
    };
    const Value shifts = concat(map_to_vector(members, shift_of), 0);
    const bool has_shift = std::ranges::any_of(
        members, [](const Parameters& member) { return member.shift.has_value(); });
    const auto channels = [&](ir::Dim start, ir::Dim count) {
      const Value product = as_first(
          [&] { return matmul(input, transpose(slice(weights, 0, start, count), {1, 0})); });
      return has_shift ? product + slice(shifts, 0, start, count) : product;
    };

    // For one row the products become reductions. Alike ones fuse, together with their consumers.
    const auto is_alike = [&](const Parameters& member) {
      return known_equal(member.weights.size(0), first.shape[1]);
    };
    const bool stay_apart = std::ranges::all_of(members, is_alike) && input.size(0) == 1;
    ir::Dim next = 0;
    return map_to_vector(members, [&](const Parameters& member) {
      const ir::Dim count = member.weights.size(0);
      const ir::Dim start = std::exchange(next, next + count);
      return stay_apart ? channels(start, count)
                        : slice(channels(0, weights.size(0)), 1, start, count);
    });
  }

  std::map<int, std::vector<int>>& absorbed_;
  std::map<Key, std::vector<Layer>> families_;
  std::map<const Node*, std::pair<Key, int>> ends_;  // With each one's place in its family.
  std::map<const Node*, Value> inputs_;
  std::map<Key, Values> results_;
};

}  // namespace

void merge_layers(ir::Program& program, Context& context) {
  if (std::ranges::none_of(context.target.implementations, &Implementation::wants_merged_layers))
    return;
  Merger merger(program, context);
  program = rewrite(program, std::bind_front(&Merger::rewrite_node, &merger));
  fold_constants(program, context);
}

}  // namespace onnxfuse::compiler
