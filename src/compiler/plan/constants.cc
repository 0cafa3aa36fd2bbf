#include "compiler/plan/constants.h"

#include "compiler/plan/plan.h"
#include "core/util.h"
#include "ir/evaluate.h"
#include "ir/views.h"

namespace onnxfuse::compiler {

using ir::Node;

std::vector<WeightPtr> Constants::fold(ir::Program& program,
                                       const std::vector<const Node*>& nodes) {
  const std::scoped_lock lock(mutex_);
  std::vector<WeightPtr> found =
      map_to_vector(nodes, [&](const Node* node) { return weights_[node->digest].lock(); });
  std::vector<int> missing = integers(0, length(nodes));
  std::erase_if(missing, [&](int i) { return found[i] != nullptr; });
  if (missing.empty()) return found;

  const auto outputs = std::exchange(program.outputs, ir::permuted(nodes, missing));
  const std::vector<Tensor> results = evaluate_(program);
  program.outputs = outputs;
  for (auto result = results.begin(); const int i : missing)
    weights_[nodes[i]->digest] = found[i] = std::make_shared<Weight>(*result++);
  return found;
}

void Constants::prune() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
}

WeightPtr Constants::store(const Node& literal) {
  const std::scoped_lock lock(mutex_);
  WeightPtr weight = weights_[literal.digest].lock();
  if (!weight) {
    const auto concrete = [](const Dims& dims) {
      return map_to_vector(dims, std::mem_fn(&Dim::concrete));
    };
    const Tensor tensor = Tensor::empty(literal.type, concrete(literal.shape));
    ir::store_elements(concrete(literal.as<ir::Literal>()->elements), tensor);
    weights_[literal.digest] = weight = std::make_shared<Weight>(tensor);
  }
  return weight;
}

}  // namespace onnxfuse::compiler
