#include "backend/cpu/tile/streaming.h"

#include "core/util.h"
#include "platform/cores.h"

namespace onnxfuse::backend::cpu {
namespace {

bool is_read_back(const TileProgram& program, const Fusion& writer, int slot) {
  return std::ranges::any_of(program.sections(), [&](const Section* section) {
    return std::ranges::any_of(*section, [&](const TileOp& op) {
      const bool is_writer = op.fusion != kNone && &program.fusions[op.fusion] == &writer;
      return !is_writer && std::ranges::any_of(program.parts_of(op), [&](const TileOp& part) {
        return contains(part.in, slot);
      });
    });
  });
}

// Whether it fills the cache, and each row that a loop writes starts a line.
bool suits_streaming(const TileProgram& program, const Fusion& fusion, const Slot& slot) {
  const Tiling& tiling = program.tiling;
  if (slot.walk == kNone || slot.is_staged || slot.width < 2 || !slot.span.columns) return false;
  const Walk& walk = program.walks[slot.walk];
  int64_t bytes = slot.width;
  for (const auto& [axis, stride] : walk.strides) {
    const int64_t extent = tiling.space.axes[axis].extent;
    const int64_t step = axis == tiling.column_axis                  ? tiling.columns
                         : axis == tiling.row_axis && fusion.is_flat ? tiling.rows
                                                                     : 1;
    if (step < extent && step * stride % kCacheLine != 0) return false;
    bytes *= extent;
  }
  // A call's blocks have no loops, and nothing that would publish their streams.
  return !tiling.kept_loops.empty() && walk.place.offset % kCacheLine == 0 &&
         bytes >= largest_cache_bytes();
}

}  // namespace

void find_streamed_stores(TileProgram& program) {
  for (Fusion& fusion : program.fusions) {
    for (const FusedLoop::Step& step : fusion.loop.steps) {
      if (step.kind != FusedLoop::Step::Kind::Store) continue;
      const int slot = fusion.strips[step.strip];
      if (suits_streaming(program, fusion, program.slots[slot]) &&
          !is_read_back(program, fusion, slot)) {
        fusion.streamed.push_back(step.strip);
        program.slots[slot].is_streamed = true;
      }
    }
  }
}

void compile_streaming_loops(TileProgram& program) {
  for (Fusion& fusion : program.fusions) {
    if (fusion.streamed.empty()) continue;
    FusedLoop loop = fusion.loop;
    for (FusedLoop::Step& step : loop.steps) {
      if (step.kind != FusedLoop::Step::Kind::Store || !contains(fusion.streamed, step.strip))
        continue;
      step.bypasses_cache = true;
      step.prefetch = FusedLoop::Prefetch::Nothing;
    }
    fusion.streaming_code = compile_loop(loop);
  }
}

}  // namespace onnxfuse::backend::cpu
