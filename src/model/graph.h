// An ONNX model as plain data. Files and ONNX Runtime both arrive here.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "core/weight.h"
#include "onnxfuse/report.h"

namespace onnxfuse::model {

/// What is known of a value before any run. Optionals have the type of their content.
struct Type {
  DType element;
  bool is_sequence = false;

  std::string name() const;
  bool operator==(const Type&) const = default;
};

/// An input or output of a graph. Subgraphs and outputs may leave the type out.
struct Port {
  ValueInfo info;
  bool is_typed = false;

  const std::string& name() const { return info.name; }
  Type type() const { return {info.dtype, info.is_sequence}; }
};

struct Graph;
using GraphPtr = std::shared_ptr<const Graph>;

/// Inside a function: the attribute of this name on the calling node.
struct AttributeReference {
  std::string name;
};

/// A value that onnxfuse cannot hold, such as a tensor of strings.
struct OpaqueAttribute {
  std::string description;
};

using Attribute =
    std::variant<int64_t, float, std::string, WeightPtr, GraphPtr, Type, std::vector<int64_t>,
                 std::vector<float>, std::vector<std::string>, AttributeReference, OpaqueAttribute>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Node {
  std::string name;
  std::string domain;  // Empty for the standard's own.
  std::string op_type;
  std::string overload;
  int opset = 0;                     // Zero if the model does not import the domain.
  std::vector<std::string> inputs;   // An empty name is an omitted optional.
  std::vector<std::string> outputs;  // Likewise.
  Attributes attributes;

  template <typename T>
  const T* attribute(std::string_view key) const {
    const auto found = attributes.find(key);
    return found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  }

  /// The node's name, or failing that its first output's.
  const std::string& title() const;

  /// As in `node "pool" (ReduceMax)`.
  std::string label() const;
};

struct Graph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, WeightPtr> initializers;
  std::vector<Node> nodes;  // Each after those it depends on.
};

struct Function {
  Graph body;
  Attributes defaults;
};

struct Skeleton;

struct Model {
  Graph graph;
  ModelMetadata metadata;

  /// By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>, Function> functions;

  /// Values of types that onnxfuse does not have, by name, each with a description of its type.
  std::map<std::string, std::string> opaque_values;

  /// If not, the shapes that the inputs declare are only a first guess.
  bool has_exact_shapes = true;
  /// Of a model that was given as bytes.
  std::shared_ptr<Skeleton> skeleton;
};

/// Puts each node after those it depends on, and otherwise keeps their order. Refuses cycles and
/// names that are defined twice.
void sort_nodes(Graph& graph);

}  // namespace onnxfuse::model
