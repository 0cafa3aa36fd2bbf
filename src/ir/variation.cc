#include "ir/variation.h"

#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::ir {

Value Variation::distinct(Value x) {
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!of(x).has(axis)) shape[axis] = 1;
  }
  return crop(x, Dims(shape.size()), shape);
}

AxisSet Variation::of(const Node& node, int depth) {
  if (const auto found = known_.find(&node); found != known_.end()) return found->second;
  AxisSet axes;
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (!is_broadcast(node, axis) && varies(node, axis, depth + 1)) axes.add(axis);
  }
  return known_[&node] = axes;
}

bool Variation::varies(const Node& node, int axis, int depth) {
  constexpr int kMostDepth = 64;
  if (depth > kMostDepth) return true;
  if (const auto* view = node.as<View>())
    return of(node.operand(0), depth).has(view->axes[axis].source);
  if (node.is<Reshape>()) {
    return std::ranges::any_of(
        regroupings(node.operand(0).shape, node.shape), [&](const Regrouping& run) {
          return axis >= run.to_begin && axis < run.to_end &&
                 std::ranges::any_of(
                     integers(run.from_begin, run.from_end),
                     [&](int from) { return of(node.operand(0), depth).has(from); });
        });
  }
  const bool is_padded =
      node.is<Pad>() && !(known_equal(node.as<Pad>()->before[axis], 0) &&
                          known_equal(node.shape[axis], node.operand(0).shape[axis]));
  const bool is_joined = node.is<Concat>() && node.as<Concat>()->axis == axis;
  if (is_padded || is_joined || !node.is<Map, Gather, Pad, Concat>()) return true;
  return std::any_of(node.operands.begin() + (node.is<Gather>() ? 1 : 0), node.operands.end(),
                     [&](const Node* operand) { return of(*operand, depth).has(axis); });
}

}  // namespace onnxfuse::ir
