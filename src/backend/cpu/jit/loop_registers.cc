#include "backend/cpu/jit/loop_registers.h"

#include <algorithm>

#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// In steps. After a shorter wait, the load would have to wait for the store.
constexpr int kShortestSpill = 5;

bool is_multiply_add(const FusedLoop::Step& step) {
  return step.is(LaneOp::MulAdd) ||
         (step.kind == FusedLoop::Step::Kind::Map && step.op == ir::Op::MulAdd);
}

}  // namespace

std::optional<LoopRegisters> LoopRegisters::assign(const FusedLoop& loop, int count) {
  for (int copies = FusedLoop::kMostCopies; copies > 0; --copies) {
    LoopRegisters registers(loop, count, copies);
    std::optional<int> crowded = registers.allocate(loop);
    while (crowded && registers.spill(loop, *crowded)) crowded = registers.allocate(loop);
    if (!crowded) return registers;
  }
  return std::nullopt;
}

LoopRegisters::LoopRegisters(const FusedLoop& loop, int count, int copies)
    : count_(count), copies_(copies), registers_(loop.steps.size() * copies) {
  for (int i = 0; i < length(loop.steps); ++i) {
    lives_.push_back({{}, i});
    for (const int in : loop.steps[i].in) {
      if (in == FusedLoop::kNoStep || loop.steps[in].is_in_memory()) continue;
      lives_[in].readers.push_back(i);
      lives_[in].last_in_register = i;
    }
  }
}

std::optional<int> LoopRegisters::allocate(const FusedLoop& loop) {
  std::vector<int> vacant = integers(0, loop.sum() != nullptr ? total() : shared());
  for (int i = 0; i < length(loop.steps); ++i) {
    const FusedLoop::Step& step = loop.steps[i];
    if (step.is_in_memory()) continue;
    std::vector<int> dying;
    for (const int in : step.in) {
      if (in != FusedLoop::kNoStep && lives_[in].last_in_register == i) intern(dying, in);
    }
    for (int copy = 0; copy < copies_; ++copy) {
      const auto release = [&] {
        for (const int in : dying) vacant.push_back(of(in, copy));
      };
      if (is_multiply_add(step)) release();
      if (vacant.empty()) return i;
      registers_[i * copies_ + copy] = vacant.back();
      if (lives_[i].last_in_register > i) vacant.pop_back();
      if (!is_multiply_add(step)) release();
    }
  }
  return std::nullopt;
}

bool LoopRegisters::spill(const FusedLoop& loop, int step) {
  Life* chosen = nullptr;
  int chosen_last = 0;
  int longest = kShortestSpill - 1;
  for (int i = 0; i < step; ++i) {
    Life& life = lives_[i];
    if (loop.steps[i].is_in_memory() || life.last_in_register < step) continue;
    const auto next = std::ranges::lower_bound(life.readers, step);
    const int last = next == life.readers.begin() ? i : next[-1];
    if (*next - last <= longest) continue;
    chosen = &life;
    chosen_last = last;
    longest = *next - last;
  }
  if (chosen == nullptr || spills_ == FusedLoop::kMostSpills) return false;
  chosen->last_in_register = chosen_last;
  if (chosen->spill == kNoPlace) chosen->spill = spills_++;
  return true;
}

}  // namespace onnxfuse::backend::cpu
