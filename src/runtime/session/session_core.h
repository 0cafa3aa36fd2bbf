#pragma once

#include "platform/mutex.h"
#include "runtime/session/feeds.h"

namespace onnxfuse::runtime {

/// Refuses any that is a sequence, or an empty optional.
std::vector<Tensor> tensors_of(std::vector<Value> results);

/// A session, for whoever has a `Model` rather than a file.
class SessionCore {
 public:
  SessionCore(const model::Model& model, const Options& options);

  const Options& options() const { return options_; }
  const Script& script() const { return script_; }
  backend::Backend& backend() const { return *backend_; }

  const FeedChecker& checker() const { return checker_; }
  const Log& log() const { return engine_.log; }

  template <typename Item>
  std::vector<Value> run(const std::map<std::string, Item>& feeds, const RunOptions& options,
                         const ProvideOutput& provide_output = {}) {
    const auto run_with = [&](std::vector<StatePair> states) {
      RunArguments arguments = checker_.arguments(feeds, options);
      if (provide_output) arguments.provide_output = provide_output;
      return run(std::move(arguments), std::move(states));
    };
    // Only the outputs' shapes tell the plugin where they are.
    try {
      return run_with({});
    } catch (SharedBuffers& shared) {
      return run_with(std::move(shared.states));
    }
  }

  std::vector<Value> run(RunArguments arguments, std::vector<StatePair> states);

  /// See `runtime::foresee_shapes`.
  std::optional<std::vector<Shape>> foresee_shapes(const Feeds& feeds, const RunOptions& options);

  /// A run for all the outputs, in the sight of an observer.
  void watch(const ValueFeeds& feeds, const RunOptions& options, const Observer& observer);
  Explanation explain(const ValueFeeds& feeds, std::string_view device);
  std::vector<Listing> explain_ir(const ValueFeeds& feeds, std::string_view device,
                                  std::string_view after);
  void synchronize() const;
  void check_faults() const;
  Stats stats() const;

 private:
  static constexpr size_t kMostStageTables = 16;

  std::shared_ptr<StageTable> stages_for(const std::vector<std::string>& output_names,
                                         std::vector<StatePair> states);

  /// The back end that stands for `device`, unless the session's own does.
  std::unique_ptr<backend::Backend> stand_in(std::string_view device) const;

  Options options_;
  Script script_;
  std::unique_ptr<backend::Backend> backend_;
  compiler::Constants constants_;
  Engine engine_;
  FeedChecker checker_;

  std::shared_ptr<StageTable> all_outputs_;
  mutable Mutex mutex_;
  LruCache<std::pair<Slots, std::vector<StatePair>>, std::shared_ptr<StageTable>> stage_tables_{
      kMostStageTables};
};

}  // namespace onnxfuse::runtime
