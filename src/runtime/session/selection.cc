#include "runtime/session/selection.h"

#include "compiler/compile.h"

namespace onnxfuse::runtime {
namespace {

class Selector {
 public:
  Selector(const Store& store, backend::Run& run) : store_(store), run_(run) {}

  const ReadElements& reader() const { return read_; }

  std::optional<Selection> find(const Stage::List& list) {
    Selection selection;
    for (const auto& compiled : run_.is_captured() ? newest_first(list) : list) {
      if (matches(*compiled, selection)) {
        selection.compiled = compiled;
        return selection;
      }
    }
    return std::nullopt;
  }

 private:
  static Stage::List newest_first(Stage::List list) {
    std::map<const CompiledStage*, int64_t> ages;
    for (const auto& each : list) ages[each.get()] = each->last_used;
    std::ranges::sort(list, std::greater{}, [&](const auto& each) { return ages[each.get()]; });
    return list;
  }

  const std::vector<int64_t>& elements(Reference reference) {
    const auto [entry, is_new] = elements_.try_emplace(reference);
    if (!is_new) return entry->second;
    const Tensor* tensor = find_tensor(store_, reference);
    if (!tensor->device().is_cpu()) {
      if (!fetched_.contains(reference)) fetched_.emplace(reference, run_.fetch(*tensor));
      tensor = &fetched_.at(reference);
    }
    return entry->second = ir::Sizes()(ir::elements_of(*tensor));
  }

  // The shapes of all operands if any of them steers from device memory, and otherwise nothing.
  std::vector<int64_t> steering_key(const Signature& signature) const {
    const auto steers_from_device = [&](const Signature::Operand& operand) {
      const Tensor* tensor = operand.elements ? find_tensor(store_, operand.reference) : nullptr;
      return tensor != nullptr && !tensor->device().is_cpu();
    };
    std::vector<int64_t> key;
    if (std::ranges::none_of(signature.operands, steers_from_device)) return key;
    for (const Signature::Operand& operand : signature.operands) {
      const Tensor* tensor = find_tensor(store_, operand.reference);
      key.push_back(tensor == nullptr ? -2 : tensor->device().is_cpu() ? -1 : -3);
      if (tensor != nullptr) key = concatenated(std::move(key), tensor->shape());
    }
    return key;
  }

  bool matches(CompiledStage& compiled, Selection& selection) {
    const Signature& signature = compiled.trace().signature;
    const std::vector<int64_t> key = steering_key(signature);
    const bool assumes = !key.empty() && run_.is_captured();
    if (assumes) {
      auto recalled = compiled.recall_steering(key);
      if (!recalled) return false;
      fetched_ = std::move(*recalled);
      elements_.clear();
    }
    if (!signature.match(store_, read_, selection.tensors, selection.sizes)) return false;
    if (!key.empty() && !assumes) compiled.remember_steering(key, fetched_);
    for (size_t i = 0; assumes && i < signature.operands.size(); ++i) {
      const Signature::Operand& operand = signature.operands[i];
      if (!operand.elements || selection.tensors[i]->device().is_cpu()) continue;
      run_.expect_equal(*selection.tensors[i], fetched_.at(operand.reference), operand.origin);
    }
    return true;
  }

  const Store& store_;
  backend::Run& run_;
  CompiledStage::SteeringValues fetched_;
  std::map<Reference, std::vector<int64_t>> elements_;
  ReadElements read_ = [this](Reference reference) -> const auto& { return elements(reference); };
};

std::shared_ptr<CompiledStage> compile_stage(Engine& engine, const TraceRequest& request,
                                             const Observer* observer) {
  std::unique_ptr<Trace> trace = trace_stage(request);
  ++engine.counters.traces;
  if (observer != nullptr && observer->traced) observer->traced(*trace);
  auto plan = engine.uses_reference ? nullptr : engine.compile(*trace, engine.backend);
  return std::make_shared<CompiledStage>(std::move(trace), std::move(plan));
}

}  // namespace

std::string Selection::describe() const {
  constexpr size_t kMostShown = 8;
  const std::span shown(tensors.data(), std::min(tensors.size(), kMostShown));
  if (shown.empty()) return "no inputs";
  return join(shown, ", ", std::mem_fn(&Tensor::describe)) +
         (shown.size() < tensors.size() ? " and more" : "");
}

void refuse_cold_capture() {
  fail<InputError>(
      "the stream is being captured, but the session has not yet run with these shapes, strides "
      "and alignments; run it once with the same inputs and outputs before the capture");
}

Selection select(Engine& engine, StageTable& stages, int position, const Store& store,
                 backend::Run& run, const Observer* observer) {
  Stage& stage = stages.stage_at(position);
  Selector selector(store, run);
  std::optional<Selection> selection = selector.find(*stage.list());
  if (!selection) {
    if (run.is_captured()) refuse_cold_capture();
    const auto start = std::chrono::steady_clock::now();
    std::unique_lock lock(stage.tracing);
    selection = selector.find(*stage.list());
    if (!selection) {
      const auto fresh = compile_stage(
          engine,
          {engine.script, stages.outputs(), stages.states(), stages.liveness(), position, store,
           selector.reader(), engine.uses_reference ? nullptr : &stage.history, engine.mask_slot},
          observer);
      selection = selector.find({fresh});
      if (!selection) internal_error("a trace does not hold for its own inputs");
      const bool has_evicted = stage.add(fresh);
      lock.unlock();
      engine.log(has_evicted ? LogLevel::Warning : LogLevel::Info,
                 "compiled a plan for {} in {:.1f} ms{}", selection->describe(),
                 milliseconds_since(start),
                 has_evicted ? ", and dropped an older one; pad the inputs to fewer shapes" : "");
    }
  }
  selection->compiled->last_used.store(++engine.counters.stages, std::memory_order_relaxed);
  return std::move(*selection);
}

}  // namespace onnxfuse::runtime
