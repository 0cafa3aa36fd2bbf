#include "runtime/session/engine.h"

#include <chrono>

#include "compiler/compile.h"
#include "core/limits.h"
#include "core/storage.h"
#include "runtime/session/explain.h"
#include "runtime/session/selection.h"
#include "runtime/session/token_tables.h"

namespace onnxfuse::runtime {
namespace {

using backend::Address;

// A binding that takes longer has compiled kernels or loaded weights, which `warm` can do earlier.
constexpr double kSlowBindingMilliseconds = 20;

/// Counts the steps of a run, ends it if it is cancelled or late, and now and then calls the
/// caller's `poll` and `progress`.
class Pacer {
 public:
  explicit Pacer(const RunOptions& options) : options_(options) { stop_if_unwanted(); }

  void begin_stage(size_t steps) {
    progress_ = {progress_.stage + 1, 0, static_cast<int64_t>(steps)};
    stop_if_unwanted();
  }

  void advance(int steps) {
    constexpr auto kInterval = std::chrono::milliseconds(50);
    progress_.steps_done += steps;
    stop_if_unwanted();
    if (!options_.poll && !options_.progress) return;
    const Clock::time_point now = Clock::now();
    if (now < next_ || std::exchange(next_, now + kInterval) == Clock::time_point()) return;
    if (options_.poll) options_.poll();
    if (options_.progress) options_.progress(progress_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void stop_if_unwanted() const {
    if (options_.stop.stop_requested()) fail<CancelledError>("the run was cancelled");
    if (options_.deadline && Clock::now() >= *options_.deadline)
      fail<DeadlineError>("the run did not end by its deadline");
  }

  const RunOptions& options_;
  Progress progress_;
  Clock::time_point next_;
};

class Runner {
 public:
  Runner(Engine& engine, StageTable& stages, RunArguments& arguments)
      : engine_(engine),
        stages_(stages),
        arguments_(arguments),
        store_(arguments.store),
        pacer_(arguments.options),
        request_{arguments.options.stream, [this](int steps) { pacer_.advance(steps); },
                 arguments.lane},
        run_(engine.backend.begin_run(request_)) {}

  std::vector<Value> run() {
    for (int position = 0;; pacer_.advance(0)) {
      Selection selection = select_at(position);
      const Trace& trace = selection.compiled->trace();
      std::vector<Tensor> outputs = execute(selection);
      for (const auto& [index, past] : displaced_) {
        run_->copy(outputs[index], run_->admit(past), 0);
        outputs[index] = past;
      }
      if (row_ends_of(selection)) engine_.counters.skipped_tokens += skipped_tokens_;
      if (trace.is_last) return results(selection, outputs);
      leave_exports(selection, outputs, position);
      if (trace.stacks_of != nullptr) stack_slices(*trace.stacks_of);
      position = trace.next;
    }
  }

  std::optional<std::vector<Shape>> foresee_shapes() {
    const Selection selection = select_at(0);
    const Trace& trace = selection.compiled->trace();
    const auto steers = [](const Signature::Operand& each) { return each.elements.has_value(); };
    const auto is_tensor = [](const Export& entry) { return entry.kind == Export::Kind::Tensor; };
    if (!trace.is_last || std::ranges::any_of(trace.signature.operands, steers) ||
        !std::ranges::all_of(trace.exports, is_tensor))
      return std::nullopt;
    return map_to_vector(trace.exports, [&](const Export& entry) {
      return selection.sizes(entry.tensors[0].shape);
    });
  }

 private:
  Selection select_at(int position) {
    if (engine_.script.has_randomness)
      store_[kDrawNumberKey] = {Tensor::from(std::vector{engine_.counters.draws++}, {})};
    if (engine_.mask_slot != kNoSlot) return select_with_tables(position);
    return select(engine_, stages_, position, store_, *run_, arguments_.observer);
  }

  static std::optional<compiler::RowEnds> row_ends_of(const Selection& selection) {
    const auto& executable = selection.compiled->executable();
    return executable ? executable->plan().packed : std::nullopt;
  }

  // The tables depend on the ends that the plan reads, which the first to be compiled tells.
  Selection select_with_tables(int position) {
    if (!host_mask_) read_mask();
    store_[engine_.mask_slot] = mask_;
    std::atomic<compiler::RowEnds>& known = stages_.stage_at(position).row_ends;
    for (compiler::RowEnds ends = known;; known = ends) {
      if (!engine_.uses_reference && std::exchange(tables_ends_, ends) != ends) {
        skipped_tokens_ =
            store_token_tables(store_, *host_mask_, ends, !engine_.backend.device().is_cpu());
      }
      Selection selection = select(engine_, stages_, position, store_, *run_, arguments_.observer);
      const compiler::RowEnds read = row_ends_of(selection).value_or(ends);
      if ((ends | read) == ends) return selection;
      ends = ends | read;
    }
  }

  void read_mask() {
    mask_ = store_.at(engine_.mask_slot);
    Tensor& mask = std::get<Tensor>(mask_.value);
    if (mask.rank() != 2)
      fail<InputError>("skip_padding names a mask that is {}; give it rank 2", mask.describe());
    if (run_->is_captured())
      fail<InputError>("skip_padding reads the mask on the host, which a captured run cannot");
    host_mask_ = dense_copy(mask.device().is_cpu() ? mask : run_->fetch(mask));
    if (!mask.is_dense()) mask = *host_mask_;
  }

  std::optional<StatePair> shared_past(int output, const Tensor& given) const {
    for (const int slot : engine_.script.pasts_of(stages_.outputs()[output])) {
      const Tensor* past = slot == kNoSlot ? nullptr : find_tensor(store_, {slot});
      if (past != nullptr && coincide(*past, given)) return {{slot, output}};
    }
    return std::nullopt;
  }

  // For each output of the last stage's program, the memory that the caller has for it.
  void take_given_outputs(const Selection& selection, std::vector<std::optional<Tensor>>& given) {
    const Trace& trace = selection.compiled->trace();
    SharedBuffers shared;
    for (int i = 0; i < length(trace.exports); ++i) {
      if (trace.exports[i].kind != Export::Kind::Tensor) continue;
      const auto& [kind, index, type, shape, elements] = trace.exports[i].tensors[0];
      if (kind == ExportedTensor::Kind::State) continue;
      given[index] = arguments_.provide_output(i, type, selection.sizes(shape));
      if (const auto pair = given[index] ? shared_past(i, *given[index]) : std::nullopt) {
        shared.states.push_back(*pair);
        displaced_.emplace(index, *std::exchange(given[index], std::nullopt));
      }
    }
    if (!shared.states.empty() && stages_.states().empty()) throw std::move(shared);
  }

  std::vector<Tensor> allocate_outputs(const Selection& selection) {
    const Trace& trace = selection.compiled->trace();
    const ir::Sizes& sizes = selection.sizes;
    std::vector<std::optional<Tensor>> given(trace.program.outputs.size());
    for (size_t i = 0; i < trace.overwritten.size(); ++i)
      given[i] = *selection.tensors[trace.overwritten[i]];
    if (trace.is_last && arguments_.provide_output) take_given_outputs(selection, given);

    std::vector<Tensor> outputs;
    outputs.reserve(given.size());
    for (size_t i = 0; i < given.size(); ++i) {
      const ir::Node& node = *trace.program.outputs[i];
      outputs.push_back(given[i] ? run_->admit(*given[i])
                                 : run_->allocate(node.type, sizes(node.shape)));
    }
    return outputs;
  }

  std::vector<Tensor> execute(const Selection& selection) {
    CompiledStage& compiled = *selection.compiled;
    const Trace& trace = compiled.trace();
    const Observer* observer = arguments_.observer;
    const size_t inputs = trace.operands.size();
    if (observer != nullptr && observer->skips_last_stage && trace.is_last) {
      std::vector alignments(inputs + trace.program.outputs.size(), backend::Binder::kAlignment);
      for (size_t i = 0; i < inputs; ++i)
        alignments[i] = alignment_of(*selection.tensors[trace.operands[i]]);
      observer->ran({compiled, selection.sizes, alignments});
      return {};
    }
    std::vector<Tensor> outputs = allocate_outputs(selection);
    if (!compiled.executable()) {
      evaluate(selection, outputs);
      return outputs;
    }

    std::vector<Address> externals(inputs + outputs.size());
    std::vector<int> alignments(externals.size(), backend::Binder::kAlignment);
    const auto add_external = [&](size_t index, const Tensor& tensor) {
      externals[index] = {static_cast<std::byte*>(tensor.data()), static_cast<int>(index)};
      alignments[index] = alignment_of(tensor);
    };
    for (int i = 0; i < inputs; ++i) {
      if (compiled.reads(i)) add_external(i, run_->admit(*selection.tensors[trace.operands[i]]));
    }
    for (size_t i = 0; i < outputs.size(); ++i) add_external(inputs + i, outputs[i]);

    const CompiledStage::BindingPtr binding = bind(selection, alignments);
    std::optional<backend::StepTimes> times;
    if (observer != nullptr && observer->times_steps) {
      times = {map_to_vector(binding->plan().steps, [&](const compiler::Step& step) {
        return join(describe_origins(engine_.script, step), ", ");
      })};
    }
    pacer_.begin_stage(binding->plan().steps.size());
    run_->execute(binding, externals, times ? &*times : nullptr);
    if (observer != nullptr) {
      observer->ran({compiled, selection.sizes, alignments, binding.get(),
                     times ? times->seconds : std::span<const double>()});
    }
    return outputs;
  }

  // The CPU's routines take any address.
  int alignment_of(const Tensor& tensor) const {
    const bool matters = !tensor.device().is_cpu();
    return backend::alignment_of(matters ? reinterpret_cast<uintptr_t>(tensor.data()) : 0);
  }

  CompiledStage::BindingPtr bind(const Selection& selection, std::span<const int> alignments) {
    CompiledStage& compiled = *selection.compiled;
    const std::vector<int64_t> key = compiled.binding_key(selection.sizes, alignments);
    if (CompiledStage::BindingPtr binding = compiled.find_binding(key)) {
      ++engine_.counters.cache_hits;
      return binding;
    }
    if (run_->is_captured()) refuse_cold_capture();
    engine_.scout.explore(selection.compiled, selection.sizes, alignments);
    const auto start = std::chrono::steady_clock::now();
    auto binding = std::make_shared<const backend::Binding>(engine_.backend, compiled.executable(),
                                                            selection.sizes, alignments);
    ++engine_.counters.bindings;
    if (const double elapsed = milliseconds_since(start); elapsed > kSlowBindingMilliseconds) {
      engine_.log(LogLevel::Info, "prepared kernels and weights for {} in {:.1f} ms",
                  selection.describe(), elapsed);
    }
    return compiled.add_binding(key, std::move(binding));
  }

  void evaluate(const Selection& selection, const std::vector<Tensor>& outputs) {
    const Trace& trace = selection.compiled->trace();
    const std::vector<ir::Elements> inputs = map_to_vector(
        trace.operands, [&](int operand) { return ir::elements_of(*selection.tensors[operand]); });
    const auto address = [](const ir::Elements& elements) { return &elements; };
    pacer_.begin_stage(trace.program.live_nodes().size());
    const auto results = ir::evaluate(trace.program, map_to_vector(inputs, address), request_.poll);
    for (size_t i = 0; i < outputs.size(); ++i)
      ir::store_elements(selection.sizes(results[i]), outputs[i]);
  }

  static Tensor tensor_of(const ExportedTensor& exported, const Selection& selection,
                          const std::vector<Tensor>& outputs) {
    if (exported.kind == ExportedTensor::Kind::Computed) return outputs[exported.index];
    if (exported.kind == ExportedTensor::Kind::Operand) return *selection.tensors[exported.index];
    Tensor known = Tensor::empty(exported.type, selection.sizes(exported.shape));
    ir::store_elements(selection.sizes(exported.elements), known);
    return known;
  }

  void leave_exports(const Selection& selection, const std::vector<Tensor>& outputs, int position) {
    const Trace& trace = selection.compiled->trace();
    std::vector<Stored> values = map_to_vector(trace.exports, [&](const Export& entry) -> Stored {
      if (entry.kind == Export::Kind::Nothing) return {};
      if (entry.kind == Export::Kind::Tensor)
        return {tensor_of(entry.tensors[0], selection, outputs), entry.hint};
      return {entry.head ? store_.at(*entry.head).value : std::make_shared<Sequence>()};
    });

    // Carried values last only while their statement is still being lowered.
    const bool is_stuck =
        trace.next == position &&
        std::ranges::any_of(trace.exports, [](const Export& entry) { return entry.key < 0; });
    std::erase_if(store_, [&](const auto& entry) {
      if (entry.first >= length_key(0)) return false;
      return entry.first < 0
                 ? !is_stuck
                 : !stages_.liveness().is_live(static_cast<int>(entry.first), trace.next);
    });
    for (size_t i = 0; i < values.size(); ++i) store_[trace.exports[i].key] = std::move(values[i]);

    for (const Export& entry : trace.exports) {
      if (entry.kind == Export::Kind::Sequence)
        complete(std::get<SharedSequence>(store_[entry.key].value), entry, selection.sizes,
                 outputs);
    }
  }

  static void complete(SharedSequence& sequence, const Export& entry, const ir::Sizes& sizes,
                       const std::vector<Tensor>& outputs) {
    const int64_t position = entry.edit ? sizes(entry.edit->position) : 0;
    if (entry.edit && entry.edit->kind == ops::SequenceEdit::Kind::Isolate &&
        position < length(*sequence)) {
      // Without a copy of all the rest, which would make a loop over them quadratic.
      sequence = std::make_shared<Sequence>(1, (*sequence)[position]);
      return;
    }
    if (entry.tensors.empty() && !entry.edit) return;
    if (sequence.use_count() > 1) sequence = std::make_shared<Sequence>(*sequence);
    for (const ExportedTensor& exported : entry.tensors)
      sequence->push_back(outputs[exported.index]);
    if (entry.edit) entry.edit->apply(*sequence, position);
  }

  void stack_slices(const Loop& loop) {
    static const auto kAllDynamic = std::make_shared<const Hint>();
    for (size_t i = 0; i < loop.stacks.size(); ++i) {
      Stored& stored = store_.at(loop.outputs[loop.states.size() + i]);
      stored = {stacked(*std::get<SharedSequence>(stored.value), loop, loop.slice_infos[i]),
                kAllDynamic};
    }
  }

  Tensor stacked(const Sequence& slices, const Loop& loop, const ValueInfo& declared) {
    const auto declared_size = [](const Dimension& axis) { return axis.size.value_or(0); };
    const Shape shape =
        slices.empty()
            ? map_to_vector(declared.shape.value_or(std::vector<Dimension>{}), declared_size)
            : slices[0].shape();
    Tensor stack = run_->allocate(declared.dtype, concatenated({std::ssize(slices)}, shape));
    for (int64_t offset = 0; const Tensor& slice : slices) {
      if (slice.shape() != shape) {
        fail<InputError>(
            "{}: it cannot stack {} on {}; output {} must keep its shape on every trip",
            engine_.script.nodes[engine_.script.statements[loop.enter].origin].label(),
            slice.describe(), slices[0].describe(), quote(declared.name));
      }
      run_->copy(slice, stack, std::exchange(offset, offset + static_cast<int64_t>(slice.bytes())));
    }
    return stack;
  }

  std::vector<Value> results(const Selection& selection, std::vector<Tensor>& outputs) {
    const Trace& trace = selection.compiled->trace();
    if (arguments_.observer != nullptr && arguments_.observer->skips_last_stage) return {};
    // What earlier stages left of a sequence may be the caller's own, or be in another result too.
    const size_t computed = outputs.size();
    for (const Export& entry : trace.exports) {
      if (!entry.head) continue;
      for (const Tensor& tensor : stored_sequence(*entry.head))
        outputs.push_back(duplicate(tensor));
    }
    run_->finish(outputs, arguments_.to_host);

    auto copies = outputs.begin() + static_cast<ptrdiff_t>(computed);
    return map_to_vector(trace.exports, [&](const Export& entry) -> Value {
      const auto take = [&](const ExportedTensor& exported) {
        Tensor tensor = std::move(outputs[exported.index]);
        for (int axis = 0; exported.kind == ExportedTensor::Kind::State && axis < tensor.rank();
             ++axis)
          tensor =
              Storage::slice(std::move(tensor), axis, 0, selection.sizes(exported.shape[axis]));
        return tensor;
      };
      if (entry.kind == Export::Kind::Nothing) return {};
      if (entry.kind == Export::Kind::Tensor) return take(entry.tensors[0]);
      const auto first =
          std::exchange(copies, copies + (entry.head ? length(stored_sequence(*entry.head)) : 0));
      return concatenated(Sequence(first, copies), map_to_vector(entry.tensors, take));
    });
  }

  const Sequence& stored_sequence(int64_t key) const {
    return *std::get<SharedSequence>(store_.at(key).value);
  }

  Tensor duplicate(const Tensor& tensor) {
    Tensor copy = run_->allocate(tensor.dtype(), tensor.shape());
    run_->copy(tensor.is_dense() ? tensor : dense_copy(run_->fetch(tensor)), copy, 0);
    return copy;
  }

  Engine& engine_;
  StageTable& stages_;
  RunArguments& arguments_;
  Store& store_;
  Pacer pacer_;
  backend::RunRequest request_;
  std::unique_ptr<backend::Run> run_;
  // The outputs that are computed apart, and then copied over the pasts whose memory they were
  // given.
  std::map<int, Tensor> displaced_;

  // For skipping padding. The mask is kept for the last stage, whether or not the model reads it.
  Stored mask_;
  std::optional<Tensor> host_mask_;
  std::optional<compiler::RowEnds> tables_ends_;  // For which the store's tables were made.
  int64_t skipped_tokens_ = 0;
};

}  // namespace

std::shared_ptr<const compiler::Plan> Engine::compile(const Trace& trace,
                                                      const backend::Backend& subject,
                                                      const compiler::Listener* listener) const {
  compiler::Target target = subject.target();
  target.forced = forced_implementations;
  return std::make_shared<compiler::Plan>(compiler::compile(
      trace.program, target, constants, listener, trace.padding ? &*trace.padding : nullptr));
}

Stage& StageTable::stage_at(int position) {
  const std::scoped_lock lock(mutex_);
  return stages_[position];
}

void StageTable::add_to(Stats& stats) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [position, stage] : stages_) {
    const auto list = stage.list();
    stats.plans_held += std::ssize(*list);
    for (const auto& compiled : *list) stats.bindings_held += compiled->binding_count();
  }
}

void with_faults_named(const Script& script, const std::function<void()>& action) {
  try {
    action();
  } catch (const ir::IndexFault& fault) {
    const std::string node = script.nodes[fault.origin].label();
    if (fault.lowest == 0) {
      fail<InputError>("{}: the position or length {} is out of range; use one from 0 to {}", node,
                       fault.index, fault.extent - 1);
    }
    fail<InputError>(
        "{}: index {} is out of range for an axis of size {}; use an index from {} to {}", node,
        fault.index, fault.extent, fault.lowest, fault.extent - 1);
  } catch (const backend::SteeringFault& fault) {
    fail<InputError>(
        "{}: a value that decides shapes or branches has changed since the run was captured, so "
        "the graph's outputs are invalid; capture again with the new value",
        script.nodes[fault.origin].label());
  } catch (const std::bad_alloc&) {
    fail<OutOfMemoryError>("out of host memory; use smaller inputs, or call release_memory()");
  }
}

std::vector<Value> run_stages(Engine& engine, StageTable& stages, RunArguments arguments) {
  std::vector<Value> results;
  const auto run = [&] { results = Runner(engine, stages, arguments).run(); };
  with_faults_named(engine.script, std::cref(run));
  ++engine.counters.runs;
  return results;
}

std::optional<std::vector<Shape>> foresee_shapes(Engine& engine, StageTable& stages,
                                                 RunArguments arguments) {
  std::optional<std::vector<Shape>> shapes;
  with_faults_named(engine.script,
                    [&] { shapes = Runner(engine, stages, arguments).foresee_shapes(); });
  return shapes;
}

}  // namespace onnxfuse::runtime
