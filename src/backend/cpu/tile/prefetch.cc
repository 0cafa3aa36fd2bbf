#include "backend/cpu/tile/prefetch.h"

#include <numeric>
#include <ranges>

#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

/// A walk whose tiles are each one run of memory.
struct Stream {
  int walk;
  int slot;
  int64_t width;
  int64_t next_tile;  // In bytes from this one.
};

bool fills_tile(Span span, const Tiling& tiling) {
  return span.columns && span.rows == (tiling.rows > 1);
}

std::vector<Stream> streams_of(const TileProgram& program, const Section& section,
                               const Tiling::Loop& loop) {
  std::vector<Stream> streams;
  for (const TileOp& op : section) {
    if (op.kind != TileOp::Kind::Locate || op.in[0] != kNone) continue;
    const Slot& slot = program.slots[op.out];
    if (slot.is_staged || slot.is_streamed) continue;
    const bool is_one_run =
        !slot.span.rows || slot.row_bytes == program.tiling.columns * slot.width;
    for (const auto& [axis, stride] : program.walks[op.walk].strides) {
      if (axis == loop.axis && fills_tile(slot.span, program.tiling) && is_one_run) {
        streams.push_back({op.walk, op.out, slot.width, stride * loop.step});
      }
    }
  }
  return streams;
}

int cost_of(std::span<TileOp* const> ops) {
  return std::accumulate(ops.begin(), ops.end(), 0,
                         [](int sum, const TileOp* op) { return sum + op->cost; });
}

int cost_of(const Fusion& fusion) {
  return std::accumulate(
      fusion.members.begin(), fusion.members.end(), 4,
      [](int sum, const TileOp& op) { return sum + traits(op.formula.op).cost; });
}

/// Some of the work on a tile, which fetches as much of the next.
struct Share {
  int done;
  int cost;
  int total;

  TileOp::Prefetch of(const Stream& stream, const Tiling& tiling) const {
    return {stream.walk,
            stream.next_tile + tiling.rows * tiling.columns * stream.width * done / total,
            ceil_div(Ahead::kElements * stream.width * cost, total)};
  }
};

// A routine fetches from one stream, so each stream has routines of its own.
void share_among_routines(std::span<const Stream> streams, std::span<TileOp* const> ops,
                          const Tiling& tiling) {
  for (int i = 0; i < length(streams) && !ops.empty(); ++i) {
    const int left = length(streams) - i;
    int count = 1;
    while (count + left <= length(ops) && cost_of(ops.first(count)) * left < cost_of(ops)) ++count;
    for (int done = 0; TileOp* op : ops.first(count)) {
      op->prefetch = Share{done, op->cost, cost_of(ops.first(count))}.of(streams[i], tiling);
      done += op->cost;
    }
    ops = ops.subspan(count);
  }
}

// Leaves the loop as it is if there are too few registers.
void add_fetches(Fusion& fusion, std::span<const Stream> streams, Share share,
                 const Tiling& tiling) {
  if (length(fusion.strips) + length(streams) > FusedLoop::kMostStrips) return;
  FusedLoop loop = fusion.loop;
  for (FusedLoop::Step& step : loop.steps) {
    if (step.is_stream() &&
        std::ranges::count(streams, fusion.strips[step.strip], &Stream::slot) > 0)
      step.prefetch = FusedLoop::Prefetch::Nothing;
  }
  for (int i = 0; i < length(streams); ++i)
    loop.steps.push_back(
        {.kind = FusedLoop::Step::Kind::Fetch, .strip = length(fusion.strips) + i});
  std::shared_ptr<const LoopCode> code = compile_loop(loop);
  if (code == nullptr) return;
  fusion.loop = std::move(loop);
  fusion.code = std::move(code);
  for (const Stream& stream : streams) fusion.fetches.push_back(share.of(stream, tiling));
}

void plan(TileProgram& program, Section& section, const std::vector<Tiling::Loop>& loops) {
  if (loops.empty()) return;
  std::vector<TileOp*> ops;
  std::vector<Fusion*> fusions;
  for (TileOp& op : section) {
    if (op.kind == TileOp::Kind::Compute && fills_tile(program.slots[op.out].span, program.tiling))
      ops.push_back(&op);
    if (op.kind == TileOp::Kind::Fused &&
        fills_tile(program.fusions[op.fusion].span, program.tiling))
      fusions.push_back(&program.fusions[op.fusion]);
  }
  const std::vector<Stream> streams = streams_of(program, section, loops.back());
  for (const Stream& stream : streams)
    program.slots[stream.slot].is_fetched = !ops.empty() || !fusions.empty();
  int total = 0;
  for (const Fusion* fusion : fusions) total += cost_of(*fusion);
  if (total < cost_of(ops)) return share_among_routines(streams, ops, program.tiling);
  for (int done = 0; Fusion* fusion : fusions) {
    add_fetches(*fusion, streams, {done, cost_of(*fusion), total}, program.tiling);
    done += cost_of(*fusion);
  }
}

void find_loops(Walk& walk, const Tiling& tiling) {
  for (const auto* loops : {&tiling.reduced_loops, &tiling.kept_loops}) {
    for (const Tiling::Loop& loop : *loops | std::views::reverse) {
      const auto moving =
          std::ranges::find(walk.strides, loop.axis, &std::pair<int, int64_t>::first);
      if (moving != walk.strides.end()) walk.loops.emplace_back(loop, moving->second);
    }
  }
}

}  // namespace

void plan_prefetches(TileProgram& program) {
  for (Walk& walk : program.walks) find_loops(walk, program.tiling);
  // A lone loop over long rows prefetches along them.
  if (program.is_one_loop && program.fusions[0].has_long_rows(program.tiling)) return;
  if (program.sweeps.empty()) plan(program, program.kept[0], program.tiling.kept_loops);
  for (Section& sweep : program.sweeps) plan(program, sweep, program.tiling.reduced_loops);
}

}  // namespace onnxfuse::backend::cpu
