#pragma once

#include "compiler/compile.h"
#include "compiler/plan/constants.h"
#include "onnxfuse/session.h"
#include "platform/mutex.h"
#include "runtime/session/log.h"
#include "runtime/session/scout.h"
#include "runtime/session/stage.h"

namespace onnxfuse::runtime {

/// The stages by which a script gives one list of outputs.
class StageTable {
 public:
  StageTable(const Script& script, Slots outputs, std::vector<StatePair> states = {})
      : outputs_(std::move(outputs)), states_(std::move(states)), liveness_(script, outputs_) {}

  const Slots& outputs() const { return outputs_; }
  const std::vector<StatePair>& states() const { return states_; }
  const Liveness& liveness() const { return liveness_; }

  Stage& stage_at(int position);
  void add_to(Stats& stats) const;

 private:
  Slots outputs_;
  std::vector<StatePair> states_;
  Liveness liveness_;
  mutable Mutex mutex_;
  std::map<int, Stage> stages_;
};

struct Counters {
  std::atomic<int64_t> runs = 0;
  std::atomic<int64_t> traces = 0;
  std::atomic<int64_t> bindings = 0;
  std::atomic<int64_t> cache_hits = 0;
  std::atomic<int64_t> stages = 0;  // Also the clock by which compiled stages age.
  std::atomic<uint64_t> draws = 0;
  std::atomic<int64_t> skipped_tokens = 0;
};

/// What the runs of a session share.
struct Engine {
  const Script& script;
  backend::Backend& backend;
  compiler::Constants& constants;
  bool uses_reference;  // Whether the reference evaluator runs each trace.
  std::vector<std::string> forced_implementations;
  int mask_slot;  // Of the input that `Options::skip_padding` names, or `kNoSlot`.
  Log log;
  Counters counters;
  Scout scout{backend};

  /// For the engine's own back end, or for one that is being explained.
  std::shared_ptr<const compiler::Plan> compile(const Trace& trace, const backend::Backend& subject,
                                                const compiler::Listener* listener = nullptr) const;
};

/// One stage of a run, as an observer sees it.
struct StageEvent {
  const CompiledStage& compiled;
  const ir::Sizes& sizes;
  std::span<const int> alignments;
  const backend::Binding* binding;  // Null if the stage was not run.
  std::span<const double> step_seconds;
};

/// For `explain` and `profile`.
struct Observer {
  /// Sees each new trace while its tape can still grow.
  std::function<void(const Trace&)> traced;
  std::function<void(const StageEvent&)> ran;
  bool skips_last_stage = false;
  bool times_steps = false;
};

/// Gives the memory for an output whose shape has become known, or leaves that to the run.
using ProvideOutput = std::function<std::optional<Tensor>(size_t index, DType, const Shape&)>;

struct RunArguments {
  Store store;  // The feeds.
  ProvideOutput provide_output;
  bool to_host;
  const RunOptions& options;
  const Observer* observer = nullptr;
  backend::Lane* lane = nullptr;
};

/// Thrown, before any output is written, by a run that is given the memory of a past for its
/// present. It should be repeated with these states.
struct SharedBuffers {
  std::vector<StatePair> states;
};

/// Runs stage after stage.
std::vector<Value> run_stages(Engine& engine, StageTable& stages, RunArguments arguments);

/// The shapes of the results, without a run. Nothing if the data has a say in them.
std::optional<std::vector<Shape>> foresee_shapes(Engine& engine, StageTable& stages,
                                                 RunArguments arguments);

/// Calls `action`, and turns a fault in the data into an error that names the node.
void with_faults_named(const Script& script, const std::function<void()>& action);

}  // namespace onnxfuse::runtime
