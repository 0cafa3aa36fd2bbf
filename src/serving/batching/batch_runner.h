#pragma once

#include "serving/batching/extent.h"
#include "serving/batching/result_shapes.h"

namespace onnxfuse::batching {

/// Runs one batch at a time, in a lane of its own.
class BatchRunner {
 public:
  /// The runs that gave answers.
  struct Tally {
    int64_t batches = 0;
    int64_t largest = 0;
  };

  BatchRunner(runtime::SessionCore& session, const Bounds& bounds, bool rounds_sizes)
      : session_(session),
        bounds_(bounds),
        rounds_sizes_(rounds_sizes),
        lane_(session.backend().make_lane()),
        result_shapes_(session) {}

  /// Gives each request its results or its error. What `poll` throws is passed on, unless it is an
  /// `Error`.
  Tally run(std::span<const RequestPtr> batch, const std::function<void()>& poll);

 private:
  using Requests = std::vector<Request*>;

  void serve(Requests requests);
  void run_alone(Request& request);
  void run_together(const Requests& requests, const Extent& extent,
                    std::span<const ResultShapes::Shapes> shapes);
  RunOptions options_for(std::span<Request* const> requests) const;
  Extent rounded(const Extent& exact) const;
  void record(const Extent& extent, int64_t requests);

  runtime::SessionCore& session_;
  Bounds bounds_;
  bool rounds_sizes_;
  backend::Lane lane_;
  ResultShapes result_shapes_;

  /// For each input and axis, the most that the model has been seen to take.
  std::map<std::pair<const InputRule*, int>, int64_t> longest_;

  // Of the present call.
  const std::function<void()>* poll_ = nullptr;
  Tally tally_;
};

}  // namespace onnxfuse::batching
