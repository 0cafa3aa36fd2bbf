#pragma once

#include <list>
#include <memory>
#include <vector>

#include "serving/decoder.h"
#include "serving/kept_caches.h"
#include "serving/request.h"

namespace onnxfuse::serving {

/// Takes the requests that are being served forward, as few runs at a time as the model allows.
/// Not synchronised.
class Scheduler {
 public:
  using RequestPtr = std::shared_ptr<Request>;

  Scheduler(const Decoder& decoder, const GeneratorOptions& options);

  void add(RequestPtr request) { waiting_.push_back(std::move(request)); }

  /// Reads a chunk of one prompt, and gives each request whose prompt has been read a token. What
  /// goes wrong ends the request that it belongs to.
  void take_turn();

  const GeneratorStats& stats() const { return stats_; }

 private:
  /// Requests that run together, one for each row of the cache.
  struct Batch {
    Cache cache;
    std::vector<RequestPtr> requests;
    bool stays_alone = false;
    bool has_faulted = false;

    /// The tokens of each step that has been queued, and that the requests have not yet been given.
    std::deque<Tensor> under_way;

    /// All of a prompt but its last token, which goes through a step like any other.
    int64_t unread() const {
      return requests.empty() ? 0 : std::ssize(requests[0]->tokens) - 1 - cache.lengths[0];
    }
  };

  void regroup();
  void admit();
  void read_prompt(Batch& batch);
  void step(Batch& batch);
  bool may_run_ahead(const Batch& batch) const;
  bool step_ahead(Batch& batch);
  Tensor begin_step(Batch& batch, bool waits);
  void end_step(Batch& batch, const Tensor& tokens, bool is_last);
  void give_token(Request& request, int64_t token);
  void isolate(Batch& batch);
  std::optional<Tensor> advance(Batch& batch, const Tensor& tokens, std::span<const Draw> draws,
                                bool waits);

  const Decoder& decoder_;
  const GeneratorOptions& options_;
  KeptCaches kept_;
  std::list<RequestPtr> waiting_;
  std::list<Batch> batches_;
  GeneratorStats stats_;
};

}  // namespace onnxfuse::serving
