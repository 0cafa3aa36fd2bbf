// From ONNX Runtime's view of a graph to ours.
#pragma once

#include "model/graph.h"
#include "ort/boundary.h"

namespace onnxfuse::ort {

/// Nothing if the type is unknown, or is one that onnxfuse does not have.
std::optional<ValueInfo> read_info(Ort::ConstValueInfo value);

/// Whether the value can be handed over as it lies: a tensor whose elements are whole bytes.
bool can_cross(Ort::ConstValueInfo value);

/// Refers to the value's memory.
Tensor view_of(Ort::ConstValue value, Device device);

/// What the node reads, its subgraphs' outer values included.
std::vector<Ort::ConstValueInfo> values_read(Ort::ConstNode node);

class GraphReader {
 public:
  /// A reader that only checks leaves the weights out.
  GraphReader(Ort::ConstGraph graph, bool copies_weights);

  /// A model of `nodes`, with the constant initializers that they read. Throws `UnsupportedError`.
  model::Model read(const std::vector<Ort::ConstNode>& nodes,
                    const std::vector<Ort::ConstValueInfo>& inputs,
                    const std::vector<Ort::ConstValueInfo>& outputs) const;

 private:
  model::Graph read_graph(const std::vector<Ort::ConstNode>& nodes,
                          const std::vector<Ort::ConstValueInfo>& inputs,
                          const std::vector<Ort::ConstValueInfo>& outputs) const;
  model::Node read_node(Ort::ConstNode node) const;
  model::Attribute read_attribute(Ort::ConstOpAttr attribute) const;
  WeightPtr read_weight(Ort::ConstValue value) const;

  std::map<std::string, int> opsets_;
  bool copies_weights_;
};

}  // namespace onnxfuse::ort
