#include "runtime/script/liveness.h"

namespace onnxfuse::runtime {

Liveness::Liveness(const Script& script, const Slots& outputs)
    : script_(script), last_read_(script.slots.size(), -1) {
  std::vector<const Loop*> enclosing;
  int position = length(script.statements);
  const auto read = [&](const Slots& slots) {
    for (const int slot : slots) {
      if (slot == kNoSlot) continue;
      int& last = last_read_[slot];
      last = std::max(last, position);
      // What a loop reads from outside, it reads again on the next trip.
      for (const Loop* loop : enclosing) {
        if (script.slots[slot].defined_at <= loop->enter) last = std::max(last, loop->repeat);
      }
    }
  };
  const auto visit_loop = [&](const LoopMark& mark) {
    const Loop& loop = script.loops[mark.loop];
    if (!needs_any(loop.outputs)) {
      position = loop.enter;
    } else if (mark.kind == LoopMark::Kind::Repeat) {
      enclosing.push_back(&loop);
      for (const Slots* slots : {&loop.next_states, &loop.slices, &loop.states, &loop.stacks})
        read(*slots);
      read({loop.next_condition, loop.limit, loop.counter, loop.condition});
    } else if (mark.kind == LoopMark::Kind::Enter) {
      enclosing.pop_back();
      read(concatenated(loop.first_states, {loop.first_condition}));
    }
  };
  const Overloaded visit{
      [&](const Operate& operate) { read(needs_any(operate.outputs) ? operate.inputs : Slots{}); },
      [&](const Branch& branch) { read({needs_any(branch.outputs) ? branch.condition : kNoSlot}); },
      [&](const Join& join) {
        for (size_t i = 0; i < join.to.size(); ++i) {
          if (needs_any({join.to[i]})) read({join.from[i]});
        }
      },
      visit_loop};
  read(outputs);
  while (--position >= 0) std::visit(visit, script.statements[position].action);
}

bool Liveness::needs_any(const Slots& slots) const {
  return std::ranges::any_of(slots, [&](int slot) { return last_read_[slot] >= 0; });
}

}  // namespace onnxfuse::runtime
