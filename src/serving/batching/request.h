#pragma once

#include <atomic>
#include <exception>

#include "onnxfuse/batcher.h"
#include "onnxfuse/error.h"

namespace onnxfuse::batching {

/// How one input of the model goes into a batch.
struct InputRule {
  const ValueInfo* info = nullptr;
  bool has_rows = false;       // If not, the requests of a batch all have the same value.
  std::optional<Tensor> fill;  // A scalar, if it may be padded.

  bool pads(int axis) const {
    return fill && axis > 0 && !(info->shape && (*info->shape)[axis].size);
  }
};

/// One input of a request.
struct Part {
  const InputRule* rule;
  const Tensor* tensor;
};

struct Request {
  Feeds feeds;  // Its own copies, dense and on the host.
  RequestOptions options;

  /// Equal for requests that can be joined, and empty for one that must run alone.
  std::string kind;
  std::vector<Part> parts;  // In the order of `feeds`.
  int64_t rows = 0;

  std::atomic<bool> is_cancelled = false;

  /// One or the other, once it has run or failed.
  std::vector<Tensor> results;
  std::exception_ptr error;

  /// The error of a request that is cancelled or late, and otherwise null.
  std::exception_ptr reason_to_drop(Deadline now) const {
    if (is_cancelled) return std::make_exception_ptr(CancelledError("the request was cancelled"));
    if (!options.deadline || now < *options.deadline) return nullptr;
    return std::make_exception_ptr(DeadlineError("the request did not end by its deadline"));
  }
};

using RequestPtr = std::shared_ptr<Request>;

}  // namespace onnxfuse::batching
