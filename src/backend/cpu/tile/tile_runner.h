#pragma once

#include "backend/cpu/tile/tile_program.h"

namespace onnxfuse::backend::cpu {

/// One thread's state while it runs a tile program. It lives in that thread's scratch memory.
class TileRunner {
 public:
  TileRunner(const TileProgram& program, const Frame& frame);

  /// Everything for the kept tiles from `begin`, short of `end`, which are whole blocks.
  void run_tiles(int64_t begin, int64_t end);

  /// For blocks of a space with more than two axes, the position along the first.
  void seek_matrix(std::initializer_list<int64_t> position);

  /// Part of a call, on a block whose products are at `accumulator`.
  void run_block(std::byte* accumulator, int64_t row, int64_t rows, int64_t column,
                 int64_t columns);

  // A reduction shared among threads goes pass by pass. `totals` hold the results of all the
  // program's totals, one after another, in `totals_bytes`.

  /// Sweeps a range of reduced tiles, given the `finished` totals of the earlier passes.
  void run_part(int64_t tile, int pass, int64_t begin, int64_t end, const std::byte* finished,
                std::byte* partial);

  /// Combines `count` partials, as one thread would have, into the totals of that pass.
  void combine_parts(int64_t tile, int pass, const std::byte* partials, int64_t count,
                     std::byte* finished);

  /// Stores what depends on the totals alone.
  void finish_tile(int64_t tile, const std::byte* finished);

  static int64_t totals_bytes(const TileProgram& program);

 private:
  /// Sums partial results pairwise, as a binary counter carries. The tree depends only on how many
  /// there are, so ranges of 2^k tiles can be summed apart and give the same bits.
  struct Cascade {
    static constexpr int kLevels = 48;
    std::array<std::byte*, kLevels> levels;
    std::array<std::byte*, 2> spares;
    uint64_t count;
  };

  void seek(const std::vector<Tiling::Loop>& loops, int64_t tile);
  void advance(const std::vector<Tiling::Loop>& loops);
  void measure_tile();

  /// The bytes from where a walk is to where it next moves to, for prefetching.
  int64_t distance_to_next(const Walk& walk) const;

  void move_stages(const std::vector<StageMove>& moves) const;
  void publish_streams() const;
  void run(const Section& section, bool with_stores = true);
  void execute(const TileOp& op);
  void sweep(int pass, int64_t begin, int64_t end);
  void restore(int pass, const std::byte* finished, bool with_stores);
  void export_totals(int pass, std::byte* totals) const;

  int64_t offset_of(const Walk& walk) const;
  std::byte* address_of(int walk) const { return bases_[walk] + offset_of(program_.walks[walk]); }
  std::pair<int64_t, int64_t> extent_of(Span span) const;
  Strip strip_of(int slot, Span span) const;
  Transfer transfer_of(int slot, std::byte* memory, int64_t row_bytes, int64_t column_bytes) const;

  void compute(const TileOp& op) const;
  void run_loop(const Fusion& fusion);
  void write_indices(const TileOp& op) const;
  void check_indices(const TileOp& op) const;
  void reduce(const TileOp& op) const;

  void accumulate(int total, Strip partial);
  void merge(const Total& total, std::byte* earlier, Strip later, std::byte* out) const;
  void conclude(int total);

  const TileProgram& program_;
  std::span<std::byte*> data_;   // For each slot.
  std::span<std::byte*> bases_;  // For each walk.
  std::span<int64_t> position_;  // For each axis.
  std::span<Cascade> cascades_;  // For each total.
  int64_t rows_ = 0;
  int64_t columns_ = 0;
};

}  // namespace onnxfuse::backend::cpu
