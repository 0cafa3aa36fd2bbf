#include "backend/cpu/tile/registers.h"

#include <map>

#include "core/util.h"

namespace onnxfuse::backend::cpu {

void allocate_registers(TileProgram& program) {
  const std::vector<const Section*> sections = program.sections();

  // A value that another section reads must last, for sections repeat.
  std::vector<const Section*> home(program.slots.size());
  std::vector<const TileOp*> last_use(program.slots.size());
  std::vector<bool> lasts(program.slots.size());
  std::vector<int64_t> bytes = map_to_vector(program.slots, [&](const Slot& slot) {
    const int64_t width = std::max<int64_t>(slot.width, 4);
    return slot.home == Slot::Home::Register ? program.capacity(slot.span) * width : 0;
  });
  for (const Section* section : sections) {
    for (const TileOp& op : *section) {
      for (const TileOp& part : program.parts_of(op)) {
        if (part.out != kNone) home[part.out] = section;
        for (const int in : part.in) {
          if (in == kNone) continue;
          last_use[in] = &op;
          if (home[in] != section) lasts[in] = true;
        }
      }
      // An arg-reduction keeps its values behind its positions.
      if (op.kind == TileOp::Kind::Reduce && op.walk != kNone) bytes[op.out] *= 2;
    }
  }

  std::map<int64_t, std::vector<int64_t>> vacant;  // Offsets by size, the warmest last.
  const auto allocate = [&](int slot, bool may_share) {
    std::vector<int64_t>& offsets = vacant[bytes[slot]];
    if (!may_share || offsets.empty()) {
      offsets.push_back(
          std::exchange(program.register_bytes, program.register_bytes + bytes[slot]));
    }
    program.slots[slot].offset = offsets.back();
    offsets.pop_back();
  };
  for (const Total& total : program.totals) {
    bytes[total.slot] = total.bytes;
    allocate(total.slot, false);
  }
  for (const Section* section : sections) {
    for (const TileOp& op : *section) {
      for (const TileOp& part : program.parts_of(op)) {
        if (part.out != kNone && bytes[part.out] > 0) allocate(part.out, !lasts[part.out]);
      }
      for (const TileOp& part : program.parts_of(op)) {
        for (const int in : part.in) {
          if (in == kNone || bytes[in] == 0 || lasts[in] || last_use[in] != &op) continue;
          vacant[bytes[in]].push_back(program.slots[in].offset);
          last_use[in] = nullptr;
        }
      }
    }
  }
}

}  // namespace onnxfuse::backend::cpu
