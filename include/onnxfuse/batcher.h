#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "onnxfuse/session.h"

namespace onnxfuse {

class Answer;

struct BatcherOptions {
  /// What each of these inputs is padded with, at the end of its dynamic axes. Requests are joined
  /// only if they agree on the sizes of any other input.
  std::map<std::string, double> pad;

  /// The most rows in a batch: by default 32 on the CPU and 256 on a GPU. A request that is past a
  /// bound by itself runs alone.
  std::optional<int64_t> max_batch;

  /// The most positions, such as tokens, in a padded input of a batch.
  std::optional<int64_t> max_positions;

  /// The most requests that may wait.
  int64_t max_queue = 4096;

  /// Whether batches are padded further, to a few shapes that repeat. By default they are on a GPU,
  /// where a repeated shape is one graph.
  std::optional<bool> round_sizes;

  /// Is given each answer once, when it is ready, together with the others of its batch. It is
  /// called on a thread of the batcher's, or one that is in a member of `Answer`.
  std::function<void(std::span<const Answer>)> on_ready;
};

struct RequestOptions {
  /// As in `RunOptions`.
  std::vector<std::string> output_names;

  /// A request that is still waiting by then fails with `DeadlineError`.
  std::optional<Deadline> deadline;

  /// For the caller to know its answer by, in `on_ready`.
  uintptr_t tag = 0;
};

struct ONNXFUSE_API BatcherStats {
  int64_t accepted = 0;
  int64_t refused = 0;  ///< For a full queue.
  int64_t answered = 0;
  int64_t failed = 0;
  int64_t cancelled = 0;  ///< Or late.
  int64_t waiting = 0;
  int64_t batches = 0;        ///< Runs that gave answers.
  int64_t largest_batch = 0;  ///< In requests.

  /// All of the above, by name.
  std::vector<std::pair<const char*, int64_t>> fields() const;
};

/// The results of one request, or its error, once they are ready. Copies refer to the same request,
/// and any number of threads may use them.
class ONNXFUSE_API Answer {
 public:
  /// Waits, and gives tensors on the host or throws the request's error.
  std::vector<Tensor> get() const;

  /// Whether it has become ready within that time.
  bool wait_for(std::chrono::nanoseconds time) const;

  /// If the request is the only one that waits, runs it on this thread, which saves waking two.
  /// `get` begins so. If `poll` throws, the request goes back to waiting.
  void hasten(const std::function<void()>& poll = {}) const;

  /// Unless it is ready, makes it a `CancelledError`: at once if the request is still waiting.
  void cancel() const;

  uintptr_t tag() const;

 private:
  friend class Batcher;
  struct Impl;
  explicit Answer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<Impl> impl_;
};

/// Runs the requests that are waiting as one batch, joined on their first axis, and gives each its
/// own part of the results. The model must treat rows independently. Any number of threads may use
/// a batcher at once.
class ONNXFUSE_API Batcher {
 public:
  /// It keeps the model loaded.
  explicit Batcher(const Session& session, const BatcherOptions& options = {});

  Batcher(Batcher&&) noexcept = default;
  Batcher& operator=(Batcher&&) = delete;

  /// Closes it.
  ~Batcher();

  /// Copies the inputs and returns at once. Throws `QueueFullError`, or `Error` after `close`;
  /// whatever is wrong with the request itself is its answer.
  Answer submit(const Feeds& feeds, RequestOptions options = {}) const;

  /// Accepts no more requests, and waits for the answers to the rest. From one of the batcher's own
  /// callbacks it does not wait.
  void close() const;

  BatcherStats stats() const;

 private:
  friend class Answer;
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace onnxfuse
