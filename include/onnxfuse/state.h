#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "onnxfuse/session.h"

namespace onnxfuse {

/// From the name of an input to that of the output that is its next value.
using StatePairs = std::map<std::string, std::string>;

/// Inputs that each run takes from the run before, such as a key-value cache. They stay on the
/// session's device. One thread at a time may use a state, and a session may have any number.
class ONNXFUSE_API State {
 public:
  /// Without `pairs`, an input named like "past" goes with the output named like "present". Each
  /// starts as zeros, with no positions if it has an axis that grows. A run that would take that
  /// axis past `capacity` is refused. The state keeps the model loaded.
  explicit State(const Session& session, StatePairs pairs = {},
                 std::optional<int64_t> capacity = {});

  State(State&&) noexcept;
  State& operator=(State&&) noexcept;
  ~State();

  const StatePairs& pairs() const;
  /// Those of the session that are not in a pair.
  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;

  /// As `Session::run`, for those inputs and outputs.
  std::vector<Tensor> run(const Feeds& feeds, const RunOptions& options = {});

  /// Along the axis that grows, or zero if there is none.
  int64_t length() const;
  /// Keeps the first positions.
  void truncate(int64_t length);
  void reset();

  /// These copy the value.
  Tensor get(const std::string& input) const;
  void set(const std::string& input, const Tensor& value);

  /// How often a run has written only the new positions of a pair.
  int64_t in_place_updates() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace onnxfuse
