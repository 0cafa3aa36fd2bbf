#include "runtime/session/stage.h"

namespace onnxfuse::runtime {
namespace {

void collect_dims(const ir::Program& program, std::map<int, ir::Dim>& dims) {
  for (const ir::Node* node : program.live_nodes()) {
    for (const ir::Dim dim : dynamic_dims(*node)) dims.emplace(dim.identity().first, dim);
    if (const auto* loop = node->as<ir::Loop>()) collect_dims(*loop->body, dims);
  }
}

}  // namespace

CompiledStage::CompiledStage(std::unique_ptr<Trace> trace,
                             std::shared_ptr<const compiler::Plan> plan)
    : trace_(std::move(trace)), is_read_(trace_->program.inputs, plan == nullptr) {
  if (!plan) return;
  for (const compiler::Buffer& buffer : plan->buffers) {
    if (buffer.home == compiler::Buffer::Home::Input) is_read_[buffer.index] = true;
  }
  std::map<int, ir::Dim> dims;
  collect_dims(trace_->program, dims);
  if (plan->packed) {
    const compiler::Padding& padding = *trace_->padding;
    for (const ir::Dim dim : {padding.rows, padding.length, padding.tables.count})
      dims.emplace(dim.identity().first, dim);
  }
  dims_ = map_to_vector(dims, [](const auto& entry) { return entry.second; });
  executable_ = std::make_shared<backend::Executable>(std::move(plan));
}

std::vector<int64_t> CompiledStage::binding_key(const ir::Sizes& sizes,
                                                std::span<const int> alignments) const {
  std::vector<int64_t> key;
  key.reserve(dims_.size() + alignments.size());
  std::ranges::transform(dims_, std::back_inserter(key), std::cref(sizes));
  key.insert(key.end(), alignments.begin(), alignments.end());
  return key;
}

CompiledStage::BindingPtr CompiledStage::find_binding(const std::vector<int64_t>& key) {
  const std::scoped_lock lock(mutex_);
  const BindingPtr* found = bindings_.find(key);
  return found != nullptr ? *found : nullptr;
}

CompiledStage::BindingPtr CompiledStage::add_binding(const std::vector<int64_t>& key,
                                                     BindingPtr binding) {
  const std::scoped_lock lock(mutex_);
  return bindings_.insert(key, std::move(binding));
}

int64_t CompiledStage::binding_count() const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int64_t>(bindings_.size());
}

void CompiledStage::remember_steering(const std::vector<int64_t>& shapes, SteeringValues values) {
  const std::scoped_lock lock(mutex_);
  steering_.insert(shapes, {}) = std::move(values);
}

std::optional<CompiledStage::SteeringValues> CompiledStage::recall_steering(
    const std::vector<int64_t>& shapes) {
  const std::scoped_lock lock(mutex_);
  const SteeringValues* found = steering_.find(shapes);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

std::shared_ptr<const Stage::List> Stage::list() const {
  const std::scoped_lock lock(mutex_);
  return list_;
}

bool Stage::add(std::shared_ptr<CompiledStage> compiled) {
  List grown = *list();
  const bool is_full = grown.size() == kMostCompiled;
  if (is_full) {
    grown.erase(std::ranges::min_element(grown, {},
                                         [](const auto& each) { return each->last_used.load(); }));
  }
  grown.push_back(std::move(compiled));
  const std::scoped_lock lock(mutex_);
  list_ = std::make_shared<List>(std::move(grown));
  return is_full;
}

}  // namespace onnxfuse::runtime
