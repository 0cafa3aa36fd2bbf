#include "runtime/trace/steering.h"

#include "core/limits.h"

namespace onnxfuse::runtime {
namespace {

using ir::Node;

// Shape arithmetic is short. Anything longer is better run on the device.
constexpr size_t kMostNodes = 128;

bool is_small(const Node& node) {
  const auto is_known = [](ir::Dim size) { return size.known().has_value(); };
  return std::ranges::all_of(node.shape, is_known) &&
         ir::estimate(node.shape) <= ir::Builder::kLiteralLimit;
}

// The nodes that `root` depends on, by number.
std::optional<std::map<int, const Node*>> collect(const Node& root, bool is_in_stage) {
  // An input or a weight that steers by itself may be of any type and size.
  const Node& source = ir::as_transpose(root) || root.is<ir::Reshape>() ? root.operand(0) : root;
  const bool is_direct =
      source.is<ir::Input, ir::Constant, ir::Literal>() ||
      (root.is<ir::View>() && root.operand(0).is<ir::Input>() && is_small(root.operand(0)));
  std::map<int, const Node*> nodes;
  std::vector<const Node*> pending{&root};
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (!nodes.emplace(node->id, node).second) continue;
    const bool is_data =
        node->is<ir::Input>() && (!is_in_stage || (!is_direct && is_float(node->type)));
    if (is_data || node->is<ir::Loop, ir::LoopResult>() || nodes.size() > kMostNodes ||
        !(is_direct || is_small(*node))) {
      return std::nullopt;
    }
    pending.insert(pending.end(), node->operands.begin(), node->operands.end());
  }
  return nodes;
}

// Whether working them out would pin the trace to today's data, as an ArgMax of an input would.
bool guards_data(const std::map<int, const Node*>& nodes) {
  std::map<const Node*, bool> follows_data;
  for (const auto& [id, node] : nodes) {
    const std::vector<bool> operands =
        map_to_vector(node->operands, [&](const Node* operand) { return follows_data[operand]; });
    const bool reads_data = contains(operands, true);
    // Sizes are another matter: they are few, and a view of an input may well have them.
    if (reads_data && !node->is<ir::View, ir::Reshape>() &&
        !evaluates_without_guards(*node, operands)) {
      return true;
    }
    follows_data[node] = reads_data || node->is<ir::Input>();
  }
  return false;
}

}  // namespace

std::optional<ir::Elements> evaluate_steering(ir::Value value, bool is_in_stage, Importer& importer,
                                              int origin) {
  if (value.size() > limits::kSequenceLength) {
    fail<InputError>("a {} tensor is too large to give sizes or axes", value.describe());
  }
  const auto nodes = collect(value.node(), is_in_stage);
  if (!nodes || guards_data(*nodes)) return std::nullopt;
  std::map<int, ir::Elements> results;
  for (const auto& [id, node] : *nodes) {
    const ir::Operands operands = map_to_vector(
        node->operands, [&](const Node* operand) { return &std::as_const(results[operand->id]); });
    results[id] = node->is<ir::Input>() ? importer.read(*node, origin) : evaluate(*node, operands);
  }
  return results[value.node().id];
}

}  // namespace onnxfuse::runtime
