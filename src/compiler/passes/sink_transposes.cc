#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Value;
using ir::Values;

// The transposition after which a node walks its base in that base's own order.
std::vector<int> memory_order(const Node& node) {
  std::vector<int> order = integers(0, node.rank());
  const auto* view = node.as<ir::View>();
  if (view == nullptr) return order;
  std::vector<int> places = order;
  std::erase_if(places, [&](int axis) { return view->axes[axis].source == ir::View::kBroadcast; });
  std::vector<int> sorted = places;
  std::ranges::stable_sort(sorted, {}, [&](int axis) { return view->axes[axis].source; });
  for (size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

// How much an operand's order matters: not at all if it is broadcast or can be laid out anew once,
// and most if it was computed, for its neighbours will then lie the same way.
int influence(const Node& operand) {
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (is_broadcast(operand, axis) && !known_equal(operand.shape[axis], 1)) return 0;
  }
  if (operand.is_constant || operand.rank() == 0) return 0;
  return base_of(operand).is<ir::Input>() ? 1 : 2;
}

std::vector<int> choose_order(const Node& node, const Values& operands) {
  // A concatenation is often an output that comes back as its first piece, as a cache does.
  const int candidates = node.is<ir::Map>() ? length(operands) : 1;
  std::vector<int> order = integers(0, node.rank());
  for (int i = 0, best = 0; i < candidates; ++i) {
    const int weight = influence(operands[i].node());
    const std::vector<int> own = memory_order(operands[i].node());
    if (weight > best || (weight == best && std::ranges::is_sorted(own))) order = own;
    best = std::max(best, weight);
  }
  return order;
}

ir::Primitive transposed(ir::Primitive primitive, const std::vector<int>& order) {
  if (auto* pad = std::get_if<ir::Pad>(&primitive)) pad->before = ir::permuted(pad->before, order);
  if (auto* concat = std::get_if<ir::Concat>(&primitive)) {
    concat->axis = ir::inverse(order)[concat->axis];
  }
  if (auto* reduce = std::get_if<ir::Reduce>(&primitive)) {
    const ir::AxisSet before = std::exchange(reduce->axes, {});
    for (int axis = 0; axis < length(order); ++axis) {
      if (before.has(order[axis])) reduce->axes.add(axis);
    }
  }
  return primitive;
}

Value transpose_operand(Value operand, const std::vector<int>& order) {
  if (operand.rank() == 0) return operand;  // The fill of a pad.
  const Value moved = transpose(operand, order);
  const Node& node = moved.node();
  if (!node.is_constant || std::ranges::is_sorted(memory_order(node))) return moved;
  return compact_but_for_broadcasts(moved, moved.rank());
}

std::optional<Value> sink(ir::Builder& builder, const Node& node, const Values& operands) {
  if (!node.is<ir::Map, ir::Reduce, ir::Pad, ir::Concat>()) return std::nullopt;
  const std::vector<int> order = choose_order(node, operands);
  if (std::ranges::is_sorted(order)) return std::nullopt;
  const Values moved =
      map_to_vector(operands, [&](Value x) { return transpose_operand(x, order); });
  const Value result = builder.add(transposed(node.primitive, order), node.type,
                                   ir::permuted(node.shape, order), moved);
  return transpose(result, ir::inverse(order));
}

}  // namespace

void sink_transposes(ir::Program& program, Context& /*context*/) {
  program = rewrite(program, sink);
}

}  // namespace onnxfuse::compiler
