#include <set>

#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/indexing.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Value;
using ir::Values;

// A kernel evaluates every piece of a concatenation at every position, and then chooses.
constexpr size_t kMostInlinePieces = 4;

// The leading axes along which a call reads a broadcast operand as it is.
int shared_axes(const Node& call, int operand) {
  if (call.is<ir::Attention>()) return 3;
  return call.is<ir::GroupedMatMul>() && operand == 0 ? 2 : 0;
}

// Elements that fill a cache line.
constexpr int kLongRun = 16;

// Storing what is only reshaped serves as well, and its other readers can then share it.
bool is_needless_copy(const Node& node, const Node& source) {
  const auto* copy = node.as<ir::Copy>();
  return copy != nullptr && copy->destination == 0 && !source.is_constant &&
         source.is<ir::Reshape>() && source.operand(0).is<ir::Map>();
}

class Inserter {
 public:
  Inserter(const ir::Program& program, const Target& target) : target_(target) {
    for (const Node* node : program.live_nodes()) {
      if (!is_call(*node)) continue;
      for (const Node* operand : arrays_of(*node)) read_by_calls_.insert(&base_of(*operand));
    }
  }

  std::optional<Value> rewrite_node(ir::Builder& builder, const Node& node, Values operands) {
    if (!operands.empty() && is_needless_copy(node, operands[0].node())) return operands[0];
    if (const auto* loop = node.as<ir::Loop>()) {
      operands.insert(operands.begin(), builder.iota(loop->trips));
    }
    if (const auto* scatter = node.as<ir::Scatter>();
        scatter && !scatter->rows_are_unique && target_.scatters_in_parallel) {
      const Value order = argsort(operands[1], 0, operands[1].size(0), false);
      for (const int i : {1, 2}) operands[i] = take(operands[i], order, 0);
    }
    for (int i = 0; i < length(operands) - length(programs_of(node)); ++i) {
      if (is_call(node) && !can_take(node, i, operands[i].node())) {
        operands[i] = compact_but_for_broadcasts(operands[i], shared_axes(node, i));
      }
      if (node.is<ir::Concat>() && !stays_inline(node)) operands[i] = copy_to_place(operands[i]);
    }
    return builder.clone(node, operands);
  }

  Value finish_output(Value output) {
    Value source = output;
    while (source.node().is<ir::Reshape>() || keeps_order(source.node()))
      source = source.operand(0);
    const Node& node = source.node();
    if (node.is<ir::View>() && node.rank() < node.operand(0).rank() &&
        is_crossed_reduction(node.operand(0))) {
      // The axes that it reduced may be gone from the view.
      const Value whole = unsqueeze(source, integers(0, node.operand(0).rank() - node.rank()));
      if (const auto order = as_transpose(whole.node()))
        return copy_to_place(whole.operand(0), *order);
    }
    if (const auto order = as_transpose(node)) return copy_to_place(source.operand(0), *order);
    const bool is_computed = !node.is<ir::Input, ir::Constant, ir::Literal, ir::View>();
    const bool is_free = is_computed && !node.is_constant && claimed_.insert(&node).second;
    return is_free ? source : copy_to_place(source);
  }

 private:
  Value copy_to_place(Value x, std::vector<int> order = {}) {
    return x.builder().add(ir::Copy{++destinations_, std::move(order)}, x.type(), x.shape(), {x});
  }

  bool is_crossed_reduction(const Node& result) const {
    const Node* node = &result;
    while (node->is<ir::Map>()) node = node->operands[0];
    if (!node->is<ir::Reduce>()) return false;
    const std::optional<ir::Dim> count =
        known_quotient(product(node->operand(0).shape), product(node->shape));
    return count && count->is_static() && count->estimate() <= target_.longest_crossed_reduction;
  }

  bool can_take(const Node& call, int index, const Node& operand) const {
    const Node& base = base_of(operand);
    if (base.is<ir::Literal>() && !base.is_constant) return false;
    const std::optional<Region> region = region_of(operand, whole_region(base, 0));
    if (!region) return false;
    const Implementation* row = target_.find(call.primitive);
    return row != nullptr ? row->reads_in_place(index, *region) : region->is_dense();
  }

  bool stays_inline(const Node& concat) const {
    const int axis = concat.as<ir::Concat>()->axis;
    if (concat.operands.size() > kMostInlinePieces) return false;
    const bool is_even = std::ranges::all_of(concat.operands, [&](const Node* piece) {
      return known_equal(piece->shape[axis], concat.operand(0).shape[axis]);
    });
    // Inline, every piece is computed at every position. That saves nothing if the whole is stored.
    const bool has_long_runs =
        ir::estimate(std::span(concat.operand(0).shape).subspan(axis)) >= kLongRun;
    if (!target_.steps_are_costly && has_long_runs && read_by_calls_.contains(&concat))
      return false;
    // Uneven pieces are loaded under a condition, which within a row rules out whole vectors.
    return is_even || (target_.steps_are_costly && axis + 1 < concat.rank());
  }

  const Target& target_;
  int destinations_ = 0;
  std::set<const Node*> claimed_;
  std::set<const Node*> read_by_calls_;
};

}  // namespace

void insert_copies(ir::Program& program, Context& context) {
  Inserter inserter(program, context.target);
  program = rewrite(program, std::bind_front(&Inserter::rewrite_node, &inserter),
                    std::bind_front(&Inserter::finish_output, &inserter));
}

}  // namespace onnxfuse::compiler
