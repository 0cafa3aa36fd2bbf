#include "backend/cpu/tile/prefetch.h"

#include <numeric>

#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

/// A walk whose tiles are each one run of memory.
struct Stream {
  int walk;
  int64_t width;
  int64_t next_tile;  // In bytes from this one.
};

bool fills_tile(const Slot& slot, const Tiling& tiling) {
  return slot.span.columns && slot.span.rows == (tiling.rows > 1);
}

std::vector<Stream> streams_of(const TileProgram& program, const Section& section,
                               const Tiling::Loop& loop) {
  std::vector<Stream> streams;
  for (const TileOp& op : section) {
    if (op.kind != TileOp::Kind::Locate || op.in[0] != kNone) continue;
    const Slot& slot = program.slots[op.out];
    const bool is_one_run =
        !slot.span.rows || slot.row_bytes == program.tiling.columns * slot.width;
    for (const auto& [axis, stride] : program.walks[op.walk].strides) {
      if (axis == loop.axis && fills_tile(slot, program.tiling) && is_one_run) {
        streams.push_back({op.walk, slot.width, stride * loop.step});
      }
    }
  }
  return streams;
}

int cost_of(std::span<TileOp* const> ops) {
  return std::accumulate(ops.begin(), ops.end(), 0,
                         [](int sum, const TileOp* op) { return sum + op->cost; });
}

void share_out(const Stream& stream, std::span<TileOp* const> ops, int64_t elements) {
  const int total = cost_of(ops);
  for (int done = 0; TileOp* op : ops) {
    op->prefetch = {stream.walk, stream.next_tile + elements * stream.width * done / total,
                    ceil_div(Ahead::kElements * stream.width * op->cost, total)};
    done += op->cost;
  }
}

void plan(TileProgram& program, Section& section, const std::vector<Tiling::Loop>& loops) {
  if (loops.empty()) return;
  std::vector<TileOp*> ops;
  for (TileOp& op : section) {
    if (op.kind == TileOp::Kind::Compute && fills_tile(program.slots[op.out], program.tiling)) {
      ops.push_back(&op);
    }
  }
  const std::vector<Stream> streams = streams_of(program, section, loops.back());
  std::span<TileOp* const> rest = ops;
  for (int i = 0; i < length(streams) && !rest.empty(); ++i) {
    const int left = length(streams) - i;
    int count = 1;
    while (count + left <= length(rest) && cost_of(rest.first(count)) * left < cost_of(rest))
      ++count;
    share_out(streams[i], rest.first(count), program.tiling.rows * program.tiling.columns);
    rest = rest.subspan(count);
  }
}

}  // namespace

void plan_prefetches(TileProgram& program) {
  if (program.sweeps.empty()) plan(program, program.kept[0], program.tiling.kept_loops);
  for (Section& sweep : program.sweeps) plan(program, sweep, program.tiling.reduced_loops);
}

}  // namespace onnxfuse::backend::cpu
