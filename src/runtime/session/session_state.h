#pragma once

#include "platform/mutex.h"
#include "runtime/session/feeds.h"

namespace onnxfuse::runtime {

/// A session, for whoever has a `Model` rather than a file.
class SessionState {
 public:
  SessionState(const model::Model& model, const Options& options);

  const Options& options() const { return options_; }
  const Script& script() const { return script_; }
  backend::Backend& backend() const { return *backend_; }

  template <typename Item>
  std::vector<Value> run(const std::map<std::string, Item>& feeds, const RunOptions& options,
                         ProvideOutput provide_output = {}) {
    RunArguments arguments = checker_.arguments(feeds, options);
    if (provide_output) arguments.provide_output = std::move(provide_output);
    return run_stages(engine_, *stages_for(options.output_names), std::move(arguments));
  }

  /// A run for all the outputs, in the sight of an observer.
  void watch(const ValueFeeds& feeds, const RunOptions& options, const Observer& observer);
  Explanation explain(const ValueFeeds& feeds, std::string_view device);
  std::vector<Listing> explain_ir(const ValueFeeds& feeds, std::string_view device,
                                  std::string_view after);
  void synchronize() const;
  Stats stats() const;

 private:
  static constexpr size_t kMostStageTables = 16;

  std::shared_ptr<StageTable> stages_for(const std::vector<std::string>& output_names);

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
  LruCache<Slots, std::shared_ptr<StageTable>> stage_tables_{kMostStageTables};
};

}  // namespace onnxfuse::runtime
