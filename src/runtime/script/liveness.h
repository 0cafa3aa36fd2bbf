#pragma once

#include "runtime/script/script.h"

namespace onnxfuse::runtime {

/// What a script must do, and for how long each slot must last, to give certain outputs.
class Liveness {
 public:
  Liveness(const Script& script, const Slots& outputs);

  /// Whether any of these slots is ever read. A statement that sets none that is, is skipped.
  bool needs_any(const Slots& slots) const;

  /// Whether the slot's value may be read from the statement at `position` on.
  bool is_live(int slot, int position) const {
    return script_.slots[slot].defined_at < position && position <= last_read_[slot];
  }

 private:
  const Script& script_;
  std::vector<int> last_read_;
};

}  // namespace onnxfuse::runtime
