#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;

// The axes of the nearest reduction whose kernel would go on to compute `x`.
std::optional<ir::AxisSet> axes_of_producer(const Node& x) {
  constexpr int kMostVisited = 32;
  std::vector<const Node*> found{&x};
  for (int i = 0; i < std::min(length(found), kMostVisited); ++i) {
    const Node& node = *found[i];
    if (const auto* reduce = node.as<ir::Reduce>();
        reduce != nullptr && i > 0 && known_equal(node.operand(0).shape, x.shape))
      return reduce->axes;
    if (!node.is<ir::Map, ir::View>()) continue;
    for (const Node* operand : node.operands) intern(found, operand);
  }
  return std::nullopt;
}

std::optional<ir::Value> by_rows(const Node& extreme, ir::Value x) {
  while (x.node().is<ir::Reshape>() || keeps_order(x.node())) x = x.operand(0);
  const std::optional<ir::AxisSet> axes = axes_of_producer(x.node());
  if (!axes) return std::nullopt;
  const ir::Reducer reducer = extreme.as<ir::Reduce>()->reducer;
  const ir::Value rows = reduce(reducer, x, *axes);
  return reshape(reduce(reducer, reshape(rows, {rows.size()}), {0}), extreme.shape);
}

// Those that a large reduction should take first, if its last axes are reduced but too short to
// read by themselves. What is left is then small.
std::optional<ir::AxisSet> outer_axes(const Node& node) {
  constexpr double kLongestShortRun = 128;
  constexpr double kLeastOuterCount = 64;
  constexpr double kLeastElements = 1 << 22;
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || is_arg(reduce->reducer) || node.is_constant) return std::nullopt;
  const ir::Dims& shape = node.operand(0).shape;
  int run = node.rank();
  while (run > 0 && known_equal(node.shape[run - 1], 1)) --run;
  std::vector<int> outer = integers(0, run);
  std::erase_if(outer, [&](int axis) { return !reduce->axes.has(axis); });
  const double run_size = ir::estimate(ir::sizes_of(shape, run, node.rank()));
  const bool is_worth = run_size > 1 && run_size <= kLongestShortRun &&
                        ir::estimate(ir::permuted(shape, outer)) >= kLeastOuterCount &&
                        ir::estimate(shape) >= kLeastElements;
  return is_worth ? std::optional<ir::AxisSet>(outer) : std::nullopt;
}

}  // namespace

void split_reductions(ir::Program& program, Context& context) {
  // A value that is read again may stay in the registers of one kernel, if its reduction is whole.
  std::vector<int> readers(program.nodes.size());
  for (const Node* node : program.live_nodes()) {
    for (const Node* operand : node->operands) ++readers[operand->id];
  }
  const auto first_axes = [&](const Node& node) {
    const bool may_split = context.target.reads_short_runs_slowly && node.is<ir::Reduce>() &&
                           readers[node.operand(0).id] == 1;
    return may_split ? outer_axes(node) : std::nullopt;
  };
  const auto is_due = [&](const Node& node) {
    return is_overall_extreme(node) || first_axes(node);
  };
  if (std::ranges::none_of(program.nodes, is_due)) return;
  program = rewrite(
      program,
      [&](ir::Builder&, const Node& node, const ir::Values& operands) -> std::optional<ir::Value> {
        if (is_overall_extreme(node)) return by_rows(node, operands[0]);
        const std::optional<ir::AxisSet> outer = first_axes(node);
        if (!outer) return std::nullopt;
        const auto& [reducer, axes] = *node.as<ir::Reduce>();
        return promote(reduce(reducer, reduce(reducer, widen(operands[0]), *outer), axes),
                       node.type);
      });
}

}  // namespace onnxfuse::compiler
