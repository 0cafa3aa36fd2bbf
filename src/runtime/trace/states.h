#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "runtime/trace/exports.h"

namespace onnxfuse::runtime {

/// Lets lowerings overwrite the states of a run, and finds out afterwards whether that was right.
/// If it was not, the stage is traced again with those states among the `refused`.
class StateTracer {
 public:
  StateTracer(std::span<const StatePair> pairs, std::set<int>& refused, Importer& importer)
      : pairs_(pairs), refused_(refused), importer_(importer) {}

  /// What the model sees of the tensor in `slot`.
  ir::Value open(int slot, ir::Value tensor);

  /// See `ops::Host::claim_state`.
  std::optional<ir::Value> claim(ir::Value past, int axis, ir::Dim size, bool only_appends);

  /// Takes the results that are overwritten states, of which a stage before the last has none.
  void hand_over(const ops::Data& results, Exporter& exporter);

  /// Refuses each state of which the program still needs what it overwrites.
  void check_readers(const ir::Program& program);

 private:
  struct State {
    StatePair pair;
    ir::Value memory;
    ir::Value past;
    std::optional<int> claimed_axis;
    bool only_appends = false;
  };

  std::span<const StatePair> pairs_;
  std::set<int>& refused_;  // By slot.
  Importer& importer_;
  std::vector<State> states_;
};

}  // namespace onnxfuse::runtime
