#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "serving/cache.h"
#include "serving/sampler.h"

namespace onnxfuse::serving {

/// A language model in any of its exported forms, as a function from tokens and a cache to tokens.
class Decoder {
 public:
  Decoder(const ModelFolder& folder, const Options& options);

  const runtime::SessionCore& session() const { return *step_; }
  const runtime::SessionCore* encoder() const { return encoder_.get(); }
  std::optional<int64_t> vocabulary() const { return vocabulary_; }
  /// The most tokens that the model's own tables have positions for, if they tell.
  std::optional<int64_t> positions() const { return positions_; }

  /// Whether rows of different lengths can share a run.
  bool can_batch() const { return can_batch_; }
  /// Whether a cache that has begun can take several tokens at once.
  bool takes_chunks() const { return takes_chunks_; }

  /// Whether a step runs while the host goes on, and can be taken back.
  bool can_run_ahead() const;

  /// An empty cache of one row. This runs the encoder, if there is one.
  Cache start(const Feeds& encoder_inputs) const;

  /// Adds `tokens`, as [rows, count], to the cache. With a draw for each row, gives their next
  /// tokens as [rows, 1]. Unless it `waits`, faults in the data show only later.
  std::optional<Tensor> advance(Cache& cache, const Tensor& tokens, std::span<const Draw> draws,
                                bool waits) const;

 private:
  void check_inputs(const runtime::SessionCore& session) const;
  int64_t total_length(const Cache& cache, int64_t count) const;
  Feeds feeds_for(const runtime::SessionCore& session, const Cache& cache, const Tensor& tokens,
                  std::span<const Draw> draws) const;
  std::vector<Tensor> run_first(Cache& cache, const Tensor& tokens,
                                std::span<const Draw> draws) const;
  Tensor empty_past(const runtime::StateLayout& layout) const;

  std::unique_ptr<runtime::SessionCore> step_;
  std::unique_ptr<runtime::SessionCore> first_;
  std::unique_ptr<runtime::SessionCore> encoder_;
  StatePairs pairs_;
  StatePairs cross_pairs_;  // Of the keys and values of the encoder's result, which are made once.
  std::optional<Cache> blank_;
  std::optional<int64_t> vocabulary_;
  std::optional<int64_t> positions_;
  std::optional<int64_t> head_size_;
  bool has_own_first_step_;
  bool can_batch_;
  bool takes_chunks_;
};

}  // namespace onnxfuse::serving
