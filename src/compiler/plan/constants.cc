#include "compiler/plan/constants.h"

#include "compiler/plan/plan.h"
#include "core/util.h"
#include "ir/evaluate.h"
#include "ir/views.h"

namespace onnxfuse::compiler {

using ir::Node;

// Folding goes by batches, so that a file's pages are never all resident beside what is made of
// them.
constexpr double kBatchBytes = 32 << 20;

std::vector<WeightPtr> Constants::fold(ir::Program& program,
                                       const std::vector<const Node*>& nodes) {
  const std::scoped_lock lock(store_->mutex);
  std::vector<WeightPtr> found =
      map_to_vector(nodes, [&](const Node* node) { return store_->weights[node->digest].lock(); });
  std::vector<int> missing = integers(0, length(nodes));
  std::erase_if(missing, [&](int i) { return found[i] != nullptr; });

  const std::vector<const Node*> outputs = program.outputs;
  for (auto next = missing.begin(); next != missing.end();) {
    std::vector<int> batch;
    for (double bytes = 0; next != missing.end() && bytes < kBatchBytes; batch.push_back(*next++))
      bytes += ir::estimate(nodes[*next]->shape) * static_cast<double>(size_of(nodes[*next]->type));
    program.outputs = ir::permuted(nodes, batch);
    const std::vector<Tensor> results = evaluate_(program);
    for (auto result = results.begin(); const int i : batch)
      store_->weights[nodes[i]->digest] = found[i] = std::make_shared<Weight>(*result++);
    for (const Node* node : program.live_nodes()) {
      if (const auto* source = node->as<ir::Constant>()) source->weight->evict_pages();
    }
  }
  program.outputs = outputs;
  return found;
}

void Constants::prune() {
  const std::scoped_lock lock(store_->mutex);
  std::erase_if(store_->weights, [](const auto& entry) { return entry.second.expired(); });
}

WeightPtr Constants::store(const Node& literal) {
  const std::scoped_lock lock(store_->mutex);
  WeightPtr weight = store_->weights[literal.digest].lock();
  if (!weight) {
    const auto concrete = [](const Dims& dims) {
      return map_to_vector(dims, std::mem_fn(&Dim::concrete));
    };
    const Tensor tensor = Tensor::empty(literal.type, concrete(literal.shape));
    ir::store_elements(concrete(literal.as<ir::Literal>()->elements), tensor);
    store_->weights[literal.digest] = weight = std::make_shared<Weight>(tensor);
  }
  return weight;
}

}  // namespace onnxfuse::compiler
