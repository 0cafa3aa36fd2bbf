#include "model/graph.h"

#include <queue>
#include <set>
#include <unordered_map>

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::model {
namespace {

using Names = std::set<std::string_view>;

Names outer_names(const Graph& graph);

// The inputs of a node, and the outer values that its subgraphs use.
Names names_read(const Node& node) {
  Names names(node.inputs.begin(), node.inputs.end());
  for (const auto& [key, attribute] : node.attributes) {
    if (const auto* subgraph = std::get_if<GraphPtr>(&attribute)) {
      names.merge(outer_names(**subgraph));
    }
  }
  return names;
}

Names outer_names(const Graph& graph) {
  Names names;
  for (const Node& node : graph.nodes) names.merge(names_read(node));
  for (const Port& output : graph.outputs) names.insert(output.name());
  for (const Port& input : graph.inputs) names.erase(input.name());
  for (const auto& [name, weight] : graph.initializers) names.erase(name);
  for (const Node& node : graph.nodes) {
    for (const std::string& output : node.outputs) names.erase(output);
  }
  return names;
}

std::unordered_map<std::string_view, int> find_producers(const Graph& graph) {
  Names given;
  for (const Port& input : graph.inputs) {
    if (!given.insert(input.name()).second) {
      fail<ModelError>("the graph has two inputs named {}", quote(input.name()));
    }
  }
  for (const auto& [name, weight] : graph.initializers) given.insert(name);

  std::unordered_map<std::string_view, int> producers;
  for (int index = 0; index < length(graph.nodes); ++index) {
    for (const std::string& output : graph.nodes[index].outputs) {
      if (output.empty()) continue;
      if (given.contains(output) || !producers.emplace(output, index).second) {
        fail<ModelError>("{}: output {} is already defined; each value needs a name of its own",
                         graph.nodes[index].label(), quote(output));
      }
    }
  }
  return producers;
}

}  // namespace

std::string Type::name() const {
  return is_sequence ? fmt::format("sequence of {}", name_of(element))
                     : std::string(name_of(element));
}

const std::string& Node::title() const {
  return name.empty() && !outputs.empty() ? outputs.front() : name;
}

std::string Node::label() const {
  return fmt::format("node {} ({})", quote(title()),
                     printable(domain.empty() ? op_type : domain + "." + op_type));
}

void sort_nodes(Graph& graph) {
  const int count = length(graph.nodes);
  const auto producers = find_producers(graph);
  std::vector<std::vector<int>> consumers(count);
  std::vector<int> waiting_for(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int index = 0; index < count; ++index) {
    for (const std::string_view name : names_read(graph.nodes[index])) {
      if (const auto producer = producers.find(name); producer != producers.end()) {
        consumers[producer->second].push_back(index);
        ++waiting_for[index];
      }
    }
    if (waiting_for[index] == 0) ready.push(index);
  }

  std::vector<Node> sorted;
  sorted.reserve(count);
  while (!ready.empty()) {
    const int index = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[index]));
    for (const int consumer : consumers[index]) {
      if (--waiting_for[consumer] == 0) ready.push(consumer);
    }
  }
  for (int index = 0; index < count; ++index) {
    if (waiting_for[index] > 0) {
      fail<ModelError>("{}: it is on or behind a cycle; no value may depend on itself",
                       graph.nodes[index].label());
    }
  }
  graph.nodes = std::move(sorted);
}

}  // namespace onnxfuse::model
