// What a model's declarations say of its states.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnxfuse/state.h"
#include "runtime/session/session_core.h"

namespace onnxfuse::runtime {

/// Each input with "past" in its name, and the output that has "present" in its place.
StatePairs pairs_by_name(const Script& script);

struct StateLayout {
  StateLayout(const SessionCore& session, const StatePairs& pairs, const std::string& name);

  bool grows() const { return growing_axis != StatePair::kFixed; }

  /// Zeros of no length. `batch` and `named` give the sizes that the model leaves open.
  Tensor first_value(int64_t batch, const std::map<std::string, int64_t>& named) const;

  const ValueInfo* input;
  std::string output;
  int slot;
  std::optional<int> batch_axis;
  int growing_axis = StatePair::kFixed;
};

}  // namespace onnxfuse::runtime
