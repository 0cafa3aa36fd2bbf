#pragma once

#include "platform/mutex.h"
#include "runtime/feeds.h"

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
    return run_route(engine_, *route_for(options.output_names), std::move(arguments));
  }

  /// A run for all the outputs, in the sight of an onlooker.
  void watch(const ValueFeeds& feeds, const RunOptions& options, const Onlooker& onlooker);
  Explanation explain(const ValueFeeds& feeds, std::string_view device);
  void synchronize() const;
  Stats stats() const;

 private:
  static constexpr size_t kMostRoutes = 16;

  std::shared_ptr<Route> route_for(const std::vector<std::string>& output_names);

  Options options_;
  Script script_;
  std::unique_ptr<backend::Backend> backend_;
  compiler::Constants constants_;
  Engine engine_;
  FeedChecker checker_;

  std::shared_ptr<Route> full_route_;
  mutable Mutex mutex_;
  LruCache<Slots, std::shared_ptr<Route>> routes_{kMostRoutes};
};

}  // namespace onnxfuse::runtime
