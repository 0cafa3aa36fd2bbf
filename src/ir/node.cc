#include "ir/node.h"

#include <algorithm>
#include <ranges>

namespace onnxfuse::ir {
namespace {

// Calls `visit` on each Dim and each plain number within `field`.
template <typename Field, typename Visit>
void walk(const Field& field, Visit& visit) {
  if constexpr (requires { field.fields(); }) {
    std::apply([&](const auto&... parts) { (walk(parts, visit), ...); }, field.fields());
  } else if constexpr (std::ranges::range<Field>) {
    visit(field.size());
    for (const auto& item : field) walk(item, visit);
  } else {
    visit(field);
  }
}

template <typename Visit>
void walk_node(const Node& node, Visit visit) {
  walk(node.shape, visit);
  std::visit([&](const auto& primitive) { walk(primitive, visit); }, node.primitive);
}

}  // namespace

std::string_view name_of(Attention::Role role) {
  constexpr std::array kNames{"scores", "masked_scores", "marks", "lengths", "sinks"};
  return kNames[static_cast<size_t>(role)];
}

std::vector<const Node*> Program::live_nodes() const {
  std::vector<bool> is_live(nodes.size());
  for (const Node* output : outputs) is_live[output->id] = true;
  std::vector<const Node*> live;
  for (const Node& node : nodes | std::views::reverse) {
    if (!is_live[node.id]) continue;
    live.push_back(&node);
    for (const Node* operand : node.operands) is_live[operand->id] = true;
  }
  std::ranges::reverse(live);
  return live;
}

Program copy_of(const Program& program) {
  Program copy;
  std::vector<const Node*> copies(program.nodes.size());
  for (const Node* node : program.live_nodes()) {
    Node& own = copy.nodes.emplace_back(*node);
    own.id = static_cast<int>(copy.nodes.size()) - 1;
    for (const Node*& operand : own.operands) operand = copies[operand->id];
    copies[node->id] = &own;
  }
  for (const Node* output : program.outputs) copy.outputs.push_back(copies[output->id]);
  copy.inputs = program.inputs;
  return copy;
}

Digest digest_of(const Node& node) {
  std::string bytes;
  const auto append = [&](const auto& plain) {
    bytes.append(reinterpret_cast<const char*>(&plain), sizeof plain);
  };
  append(node.primitive.index());
  append(node.type);
  walk_node(node, [&]<typename T>(const T& item) {
    if constexpr (std::is_same_v<T, Dim>) {
      append(item.identity().first);
      append(item.identity().second);
    } else {
      append(item);
    }
  });
  for (const Node* operand : node.operands) append(operand->digest);
  return Digest::of(bytes);
}

Dims dynamic_dims(const Node& node) {
  Dims dims;
  walk_node(node, [&]<typename T>(const T& item) {
    if constexpr (std::is_same_v<T, Dim>) {
      if (!item.is_static()) dims.push_back(item);
    }
  });
  return dims;
}

std::optional<Scalar> uniform_value(const Node& node) {
  const auto* literal = (node.is<View>() ? node.operand(0) : node).as<Literal>();
  if (literal == nullptr || literal->elements.empty()) return std::nullopt;
  const Scalar first = literal->elements[0];
  const auto is_first = [&](Scalar element) { return known_equal(element, first); };
  return std::ranges::all_of(literal->elements, is_first) ? std::optional(first) : std::nullopt;
}

std::optional<double> uniform_real(const Node& node) {
  const std::optional<Scalar> value = uniform_value(node);
  if (!is_float(node.type) || !value || !value->known()) return std::nullopt;
  return real_from_bits(*value->known());
}

}  // namespace onnxfuse::ir
