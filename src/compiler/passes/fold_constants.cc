#include <ranges>

#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/builder.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;

// A result may outgrow its inputs by either of these. What a quantised weight gives is at least
// twice its size.
constexpr double kGrowthFactor = 1.75;
constexpr double kGrowthBytes = 16 << 10;

// A depthwise convolution has few weights, and its kernels want them as floats, even for bytes.
constexpr double kFiltersGrowthFactor = 4;

// Up to this factor, padding does not count as growth. Kernels ask for whole words of channels.
constexpr double kFreePadding = 16;

double bytes_of(const Node& node) {
  return ir::estimate(node.shape) * static_cast<double>(size_of(node.type));
}

bool has_filters_by_channel(const Node& node) {
  const auto* conv = node.as<ir::Conv>();
  return conv != nullptr && !conv->implementation.empty() &&
         known_equal(node.operand(1).shape.back(), 1);
}

// The last nodes, on each path from the weights, that are worth storing; and the weights that only
// those read.
struct Folds {
  std::vector<const Node*> nodes;
  std::vector<const Node*> spent;
};

Folds choose_folds(const ir::Program& program) {
  const std::vector<const Node*> nodes = program.live_nodes();
  std::vector<double> source_bytes(program.nodes.size());
  for (const Node* node : nodes) {
    double& total = source_bytes[node->id];
    if (node->is<ir::Constant, ir::Literal>()) total = bytes_of(*node);
    for (const Node* operand : node->operands) {
      const double bytes = std::min(source_bytes[operand->id], bytes_of(*operand));
      // Elementwise operands often share their source, which must not count twice.
      total = node->is<ir::Map>() ? std::max(total, bytes) : total + bytes;
    }
    if (node->is<ir::Pad>())
      total *= std::clamp(bytes_of(*node) / std::max(bytes_of(node->operand(0)), 1.0), 1.0,
                          kFreePadding);
  }

  std::vector<bool> is_needed(program.nodes.size());
  for (const Node* output : program.outputs) is_needed[output->id] = true;
  std::vector<bool> may_grow(program.nodes.size());
  Folds folds;
  for (const Node* node : nodes | std::views::reverse) {
    if (!is_needed[node->id] && node->is<ir::Constant>()) folds.spent.push_back(node);
    if (!is_needed[node->id]) continue;
    if (has_filters_by_channel(*node)) may_grow[base_of(node->operand(1)).id] = true;
    const double most_bytes = std::max(
        (may_grow[node->id] ? kFiltersGrowthFactor : kGrowthFactor) * source_bytes[node->id],
        source_bytes[node->id] + kGrowthBytes);
    if (node->is_constant &&
        !node->is<ir::Constant, ir::Literal, ir::Iota, ir::View, ir::Reshape>() &&
        bytes_of(*node) <= most_bytes) {
      folds.nodes.push_back(node);
    } else {
      for (const Node* operand : node->operands) is_needed[operand->id] = true;
    }
  }
  return folds;
}

}  // namespace

void fold_constants(ir::Program& program, Context& context) {
  if (!context.constants.can_fold()) return;
  const auto [folds, spent] = choose_folds(program);
  if (folds.empty()) return;
  const std::vector<WeightPtr> weights = context.constants.fold(program, folds, spent);
  context.folded = concatenated(std::move(context.folded), weights);
  std::vector<WeightPtr> by_node(program.nodes.size());
  for (size_t i = 0; i < folds.size(); ++i) by_node[folds[i]->id] = weights[i];
  program = rewrite(program, [&](ir::Builder& builder, const Node& node, const ir::Values&) {
    const WeightPtr& weight = by_node[node.id];
    return weight ? std::optional(builder.add(ir::Constant{weight}, node.type, node.shape, {}))
                  : std::nullopt;
  });
}

}  // namespace onnxfuse::compiler
