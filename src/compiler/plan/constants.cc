#include "compiler/plan/constants.h"

#include <cstring>
#include <set>

#include "compiler/plan/plan.h"
#include "compiler/plan/unfolding.h"
#include "core/util.h"
#include "ir/evaluate.h"
#include "ir/views.h"

namespace onnxfuse::compiler {

using ir::Node;

namespace {

// Folding goes by batches, so that the weights are never all in memory beside what is made of them.
constexpr double kMostBatchBytes = 32 << 20;
constexpr double kLeastBatchBytes = 1 << 20;
constexpr double kWantedBatches = 16;

constexpr double kLeastRetiredBytes = 16 << 10;
constexpr double kLeastSpilledBytes = 128 << 10;

double stored_bytes(const Node& node) {
  return ir::estimate(node.shape) * static_cast<double>(size_of(node.type));
}

bool is_worth_retiring(const Node* source) {
  return !source->as<ir::Constant>()->weight->is_mapped() &&
         stored_bytes(*source) >= kLeastRetiredBytes;
}

// Those of the `candidates` that the node is made from, by their numbers.
std::set<int> sources_among(const std::set<const Node*>& candidates, const Node& node) {
  std::set<int> sources;
  std::set seen{&node};
  for (std::vector pending{&node}; !pending.empty() && !candidates.empty();) {
    const Node* next = pending.back();
    pending.pop_back();
    if (candidates.contains(next)) sources.insert(next->id);
    for (const Node* operand : next->operands) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return sources;
}

}  // namespace

bool Constants::retire(const Node& source, const Node& folded, const WeightPtr& value) const {
  const WeightPtr& weight = source.as<ir::Constant>()->weight;
  // Floats that stay floats are retired by the kernel that packs them.
  if (is_float(folded.type)) return false;
  if (is_float(source.type) && (kBytes | kEncoded).has(folded.type)) {
    // Codes cannot give their floats back.
    if (stored_bytes(source) >= kLeastSpilledBytes) weight->spill();
    return true;
  }
  std::optional<ir::Program> program = unfolding(folded, value, source);
  if (!program) return false;
  auto restore = [evaluate = evaluate_, program = std::make_shared<const ir::Program>(
                                            std::move(*program))] { return evaluate(*program)[0]; };
  const Tensor original = weight->tensor();
  if (std::memcmp(restore().data(), original.data(), original.bytes()) != 0) return false;
  weight->retire(std::move(restore));
  return true;
}

std::vector<WeightPtr> Constants::fold(ir::Program& program, const std::vector<const Node*>& nodes,
                                       const std::vector<const Node*>& spent) {
  const std::scoped_lock lock(store_->mutex);
  std::vector<WeightPtr> found =
      map_to_vector(nodes, [&](const Node* node) { return store_->weights[node->digest].lock(); });
  std::vector<int> missing = integers(0, length(nodes));
  std::erase_if(missing, [&](int i) { return found[i] != nullptr; });

  std::set<const Node*> retiring;
  std::ranges::copy_if(spent, std::inserter(retiring, retiring.end()), is_worth_retiring);
  std::vector<std::set<int>> sources(nodes.size());
  std::map<int, std::vector<int>> folds_of;
  double total_bytes = 0;
  for (const int i : missing) {
    sources[i] = sources_among(retiring, *nodes[i]);
    for (const int source : sources[i]) folds_of[source].push_back(i);
    total_bytes += stored_bytes(*nodes[i]);
  }
  // All that is made of one weight is made together, so that it can go soon.
  std::ranges::stable_sort(missing, {}, [&](int i) { return std::tie(sources[i]); });
  const double batch_bytes =
      std::clamp(total_bytes / kWantedBatches, kLeastBatchBytes, kMostBatchBytes);

  const std::vector<const Node*> outputs = program.outputs;
  for (auto next = missing.begin(); next != missing.end();) {
    std::vector<int> batch;
    for (double bytes = 0; next != missing.end() && bytes < batch_bytes; batch.push_back(*next++))
      bytes += stored_bytes(*nodes[*next]);
    program.outputs = ir::permuted(nodes, batch);
    const std::vector<Tensor> results = evaluate_(program);
    for (auto result = results.begin(); const int i : batch)
      store_->weights[nodes[i]->digest] = found[i] = std::make_shared<Weight>(*result++);
    for (const Node* node : program.live_nodes()) {
      if (const auto* source = node->as<ir::Constant>()) source->weight->evict_pages();
    }
    std::erase_if(folds_of, [&](const auto& entry) {
      const auto& [source, folds] = entry;
      if (std::ranges::any_of(folds, [&](int i) { return found[i] == nullptr; })) return false;
      for (const int i : folds) {
        if (retire(program.nodes[source], *nodes[i], found[i])) break;
      }
      return true;
    });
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
