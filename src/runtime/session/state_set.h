#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/session/state_layout.h"

namespace onnxfuse::runtime {

/// The values that one caller carries from run to run. One that grows is the start of a longer
/// buffer, into which a run writes only what is new.
class StateSet {
 public:
  /// A run after which any state would be longer than `capacity` is refused.
  StateSet(SessionCore& session, const StatePairs& pairs, std::optional<int64_t> capacity);

  /// Gives the outputs that `options` names, which may be none. A failure leaves the lengths as
  /// they were. `expected` is the length that the run is likely to reach.
  std::vector<Tensor> run(Feeds feeds, RunOptions options, int64_t expected);

  const SessionCore& session() const { return *session_; }
  const std::vector<StateLayout>& layouts() const { return *layouts_; }
  int index_of(const std::string& input) const;

  /// The greatest among the states that grow.
  int64_t length() const;
  bool can_truncate() const;
  void truncate(int64_t length);
  void reset();

  /// In the state's own memory, which the next run may change.
  std::optional<Tensor> view(int index) const;
  /// Takes over `memory`, of which `filled` positions count; by default all.
  void adopt(int index, const Tensor& memory, std::optional<int64_t> filled = {});

  /// What a buffer is given, so that it seldom has to move.
  int64_t room_for(int64_t length) const;

  int64_t in_place_updates() const { return in_place_updates_; }

 private:
  struct Buffer {
    std::optional<Tensor> memory;
    int64_t filled = 0;
    int misses = 0;  // Runs in a row that did not write in place although there was room.
  };

  void begin(const Feeds& feeds);
  void reserve(int index, int64_t length, std::optional<Stream> stream);
  RunArguments arguments(const Feeds& feeds, const RunOptions& options) const;
  void commit(std::span<const Value> presents);

  SessionCore* session_;
  std::shared_ptr<const std::vector<StateLayout>> layouts_;
  std::optional<int64_t> capacity_;
  std::vector<Buffer> buffers_;
  int64_t in_place_updates_ = 0;
};

}  // namespace onnxfuse::runtime
