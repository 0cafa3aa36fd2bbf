// Reductions that span several tiles, on one thread or shared among many.
#include <bit>
#include <cstring>

#include "backend/cpu/tile/tile_runner.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

template <typename Visit>
void for_each_total(const Section& sweep, Visit visit) {
  for (const TileOp& op : sweep) {
    if (op.kind == TileOp::Kind::Accumulate) visit(op.total);
  }
}

int64_t offset_of_total(const TileProgram& program, int total) {
  int64_t offset = 0;
  for (int i = 0; i < total; ++i) offset += program.totals[i].bytes;
  return offset;
}

}  // namespace

int64_t TileRunner::totals_bytes(const TileProgram& program) {
  return offset_of_total(program, length(program.totals));
}

void TileRunner::sweep(int pass, int64_t begin, int64_t end) {
  const std::vector<Tiling::Loop>& loops = program_.tiling.reduced_loops;
  if (begin < end) seek(loops, begin);
  for (int64_t tile = begin; tile < end; ++tile, advance(loops)) run(program_.sweeps[pass]);
  for_each_total(program_.sweeps[pass], [&](int total) { conclude(total); });
}

void TileRunner::restore(int pass, const std::byte* finished, bool with_stores) {
  run(program_.kept[0], with_stores);
  for (int earlier = 0; earlier < pass; ++earlier) {
    for_each_total(program_.sweeps[earlier], [&](int index) {
      const Total& total = program_.totals[index];
      std::memcpy(data_[total.slot], finished + offset_of_total(program_, index), total.bytes);
    });
    run(program_.kept[earlier + 1], with_stores);
  }
}

void TileRunner::export_totals(int pass, std::byte* totals) const {
  for_each_total(program_.sweeps[pass], [&](int index) {
    const Total& total = program_.totals[index];
    std::memcpy(totals + offset_of_total(program_, index), data_[total.slot], total.bytes);
  });
}

void TileRunner::run_part(int64_t tile, int pass, int64_t begin, int64_t end,
                          const std::byte* finished, std::byte* partial) {
  seek(program_.tiling.kept_loops, tile);
  restore(pass, finished, false);
  sweep(pass, begin, end);
  export_totals(pass, partial);
  publish_streams();
}

void TileRunner::combine_parts(int64_t tile, int pass, const std::byte* partials, int64_t count,
                               std::byte* finished) {
  seek(program_.tiling.kept_loops, tile);
  for_each_total(program_.sweeps[pass], [&](int total) {
    const int slot = program_.totals[total].slot;
    Strip strip = strip_of(slot, program_.slots[slot].span);
    for (int64_t part = 0; part < count; ++part) {
      strip.data = const_cast<std::byte*>(partials) + part * totals_bytes(program_) +
                   offset_of_total(program_, total);
      accumulate(total, strip);
    }
    conclude(total);
  });
  export_totals(pass, finished);
}

void TileRunner::finish_tile(int64_t tile, const std::byte* finished) {
  seek(program_.tiling.kept_loops, tile);
  restore(length(program_.sweeps), finished, true);
  publish_streams();
}

void TileRunner::merge(const Total& total, std::byte* earlier, Strip later, std::byte* out) const {
  const Span span = program_.slots[total.slot].span;
  const auto [rows, columns] = extent_of(span);
  if (!is_arg(total.reducer)) {
    later.is_splat = false;
    return total.merge({1, rows * columns, {out}, {Strip{earlier}, later}, {out}});
  }
  total.merge_searches(rows * columns, program_.capacity(span), earlier, later.data, out);
}

void TileRunner::accumulate(int index, Strip partial) {
  const Total& total = program_.totals[index];
  auto& [levels, spares, count] = cascades_[index];
  const int carries = std::countr_one(count++);
  if (carries == 0) {
    const auto [rows, columns] = extent_of(program_.slots[total.slot].span);
    std::memcpy(
        levels[0], partial.data,
        is_arg(total.reducer) ? total.bytes : rows * columns * program_.slots[total.slot].width);
  }
  for (int level = 0; level < carries; ++level) {
    std::byte* out = level + 1 == carries ? levels[carries] : spares[level % 2];
    merge(total, levels[level], partial, out);
    partial = {out};
  }
}

void TileRunner::conclude(int index) {
  const Total& total = program_.totals[index];
  auto& [levels, spares, count] = cascades_[index];
  std::byte* result = nullptr;
  for (; count != 0; count &= count - 1) {
    std::byte* level = levels[std::countr_zero(count)];
    std::swap(spares[0], spares[1]);
    if (result != nullptr) merge(total, level, {result}, spares[0]);
    result = result == nullptr ? level : spares[0];
  }
  if (result != nullptr) {
    std::memcpy(data_[total.slot], result, total.bytes);
    return;
  }
  const int64_t width = program_.slots[total.slot].width;
  for (int64_t offset = 0; offset < total.bytes; offset += width) {
    ir::store_scalar(program_.slots[total.slot].type, data_[total.slot] + offset, total.identity);
  }
}

}  // namespace onnxfuse::backend::cpu
