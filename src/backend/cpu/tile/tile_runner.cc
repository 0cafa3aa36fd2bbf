// A runner's memory, and its way through the tiles.
#include "backend/cpu/tile/tile_runner.h"

#include <hwy/cache_control.h>

#include <bit>
#include <ranges>

#include "backend/cpu/simd/scratch.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

template <typename T>
std::span<T> carve(std::byte*& memory, size_t count) {
  const auto bytes = round_up(static_cast<int64_t>(count * sizeof(T)), kVectorBytes);
  return {reinterpret_cast<T*>(std::exchange(memory, memory + bytes)), count};
}

}  // namespace

TileRunner::TileRunner(const TileProgram& program, const Frame& frame) : program_(program) {
  const size_t axes = program.tiling.space.axes.size();
  const auto levels = static_cast<int>(std::bit_width<uint64_t>(program.tiling.tiles(true)));
  std::byte* memory = thread_scratch(
      ScratchUse::Tiles, (2 * program.slots.size() + program.walks.size() + axes) * 8 +
                             program.totals.size() * sizeof(Cascade) + 6 * kVectorBytes +
                             totals_bytes(program) * (levels + 2) + program.register_bytes +
                             program.tiling.staged_bytes);
  data_ = carve<std::byte*>(memory, program.slots.size());
  bases_ = carve<std::byte*>(memory, program.walks.size());
  position_ = carve<int64_t>(memory, axes);
  cascades_ = carve<Cascade>(memory, program.totals.size());
  const std::span constants = carve<int64_t>(memory, program.slots.size());
  std::byte* const staged = carve<std::byte>(memory, program.tiling.staged_bytes).data();
  for (size_t total = 0; total < cascades_.size(); ++total) {
    const auto fresh = [&] { return std::exchange(memory, memory + program.totals[total].bytes); };
    std::generate_n(cascades_[total].levels.begin(), levels, fresh);
    std::ranges::generate(cascades_[total].spares, fresh);
    cascades_[total].count = 0;
  }
  for (size_t i = 0; i < data_.size(); ++i) {
    const Slot& slot = program.slots[i];
    constants[i] = slot.offset;
    data_[i] = slot.home == Slot::Home::Register ? memory + slot.offset
                                                 : reinterpret_cast<std::byte*>(&constants[i]);
  }
  for (size_t i = 0; i < bases_.size(); ++i) {
    const Place place = program.walks[i].place;
    bases_[i] = place.buffer >= 0 ? frame[place].pointer : nullptr;
    if (place.buffer == kScratchBuffer) bases_[i] = frame.scratch.pointer + place.offset;
    if (place.buffer == kStagedBuffer) bases_[i] = staged + place.offset;
  }
  std::ranges::fill(position_, 0);
  rows_ = program.tiling.rows;
  columns_ = program.tiling.columns;
  run(program.setup);
}

void TileRunner::seek(const std::vector<Tiling::Loop>& loops, int64_t tile) {
  for (const Tiling::Loop& loop : loops | std::views::reverse) {
    position_[loop.axis] = tile == 0 ? 0 : tile % loop.count * loop.step;
    if (tile != 0) tile /= loop.count;
  }
  measure_tile();
}

void TileRunner::advance(const std::vector<Tiling::Loop>& loops) {
  for (const Tiling::Loop& loop : loops | std::views::reverse) {
    position_[loop.axis] += loop.step;
    if (position_[loop.axis] < loop.count * loop.step) break;
    position_[loop.axis] = 0;
  }
  measure_tile();
}

void TileRunner::measure_tile() {
  const Tiling& tiling = program_.tiling;
  rows_ = std::min(tiling.rows, tiling.row().extent - position_[tiling.row_axis]);
  columns_ = std::min(tiling.columns, tiling.column().extent - position_[tiling.column_axis]);
}

int64_t TileRunner::distance_to_next(const Walk& walk) const {
  int64_t rewound = 0;
  for (const auto& [loop, stride] : walk.loops) {
    if (position_[loop.axis] + loop.step < loop.count * loop.step)
      return loop.step * stride - rewound;
    rewound += position_[loop.axis] * stride;
  }
  return 0;
}

void TileRunner::run_tiles(int64_t begin, int64_t end) {
  const Tiling& tiling = program_.tiling;
  const int64_t reduced_tiles = tiling.tiles(true);
  const int64_t block_tiles = tiling.block_tiles();
  seek(tiling.kept_loops, begin);
  for (int64_t first = begin; first < end; first += block_tiles) {
    move_stages(program_.stage_loads);
    for (int64_t tile = 1; tile <= block_tiles; ++tile, advance(tiling.kept_loops)) {
      run(program_.kept[0]);
      for (int pass = 0; pass < length(program_.sweeps); ++pass) {
        sweep(pass, 0, reduced_tiles);
        run(program_.kept[pass + 1]);
      }
      if (tile == block_tiles) move_stages(program_.stage_stores);
    }
  }
  publish_streams();
}

// Stores that bypass the cache are not ordered with the one that tells other threads of the result.
void TileRunner::publish_streams() const {
  if (program_.streams()) hwy::FlushStream();
}

void TileRunner::move_stages(const std::vector<StageMove>& moves) const {
  const Tiling& tiling = program_.tiling;
  for (const auto& [index, walk, width, transpose] : moves) {
    const Tiling::Stage& stage = tiling.stages[index];
    std::byte* const memory = address_of(walk);
    const int64_t ahead = distance_to_next(program_.walks[walk]) / width;
    std::byte* copy = bases_[stage.access];
    int64_t left = stage.elements();
    if (stage.strides[tiling.row_axis] != 0) left = left / tiling.rows * rows_;
    for (auto run = stage.runs.begin(); left > 0; ++run, left -= stage.length) {
      transpose({columns_, std::min(stage.length, left), memory + *run * width,
                 stage.strides[tiling.column_axis], copy, tiling.columns, ahead});
      copy += stage.length * tiling.columns * width;
    }
  }
}

void TileRunner::seek_matrix(std::initializer_list<int64_t> position) {
  std::ranges::copy(position, position_.begin());
}

void TileRunner::run_block(std::byte* accumulator, int64_t row, int64_t rows, int64_t column,
                           int64_t columns) {
  int64_t& first = position_[program_.tiling.row_axis] = row;
  position_[program_.tiling.column_axis] = column;
  columns_ = columns;
  for (size_t i = 0; i < bases_.size(); ++i) {
    const Walk& walk = program_.walks[i];
    if (walk.place.buffer == Access::kAccumulator) bases_[i] = accumulator - offset_of(walk);
  }
  // One loop needs no register, so it can take all the rows at once.
  const bool is_one_loop = program_.is_one_loop && program_.fusions[0].takes(columns);
  for (; first < row + rows; first += rows_) {
    rows_ = std::min(is_one_loop ? rows : program_.tiling.rows, row + rows - first);
    run(program_.kept[0]);
  }
}

}  // namespace onnxfuse::backend::cpu
