#pragma once

#include <optional>
#include <vector>

#include "backend/cpu/jit/fused_loop.h"

namespace onnxfuse::backend::cpu {

/// The vector registers of a loop that runs each step for several vectors, its *copies*, before the
/// next step. A function is a long chain, so it is the copies that keep the processor busy, and a
/// value that waits long for its next use makes room for them by waiting in memory.
class LoopRegisters {
 public:
  static constexpr int kNoPlace = -1;

  /// With as many copies as `count` registers allow. Nothing if they are too few for one.
  static std::optional<LoopRegisters> assign(const FusedLoop& loop, int count);

  int copies() const { return copies_; }

  /// Only a multiply-add is given the register of an operand.
  int of(int step, int copy) const { return registers_[step * copies_ + copy]; }

  /// Where among the tile's `spills` a step's result is stored as well, if it is.
  int spill_of(int step) const { return lives_[step].spill; }
  bool is_spilled_at(int step, int reader) const { return reader > lives_[step].last_in_register; }

  /// These two hold nothing from one step to the next.
  int spare() const { return count_ - 1; }
  int shared() const { return count_ - 2; }
  /// Holds the running sum of a loop that has one.
  int total() const { return count_ - 3; }

 private:
  struct Life {
    std::vector<int> readers;
    int last_in_register;
    int spill = kNoPlace;
  };

  LoopRegisters(const FusedLoop& loop, int count, int copies);

  /// Gives the step at which the registers run out, if they do.
  std::optional<int> allocate(const FusedLoop& loop);
  /// The value that has the longest wait across `step`. False if none has a long one.
  bool spill(const FusedLoop& loop, int step);

  int count_;
  int copies_;
  int spills_ = 0;
  std::vector<Life> lives_;
  std::vector<int> registers_;
};

}  // namespace onnxfuse::backend::cpu
