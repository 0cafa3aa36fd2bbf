#include "backend/cpu/gemm/gemm.h"

#include "backend/cpu/simd/scratch.h"
#include "backend/cpu/tile/tile_runner.h"
#include "core/dtype.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// A block's rows share each panel, so more of them means less traffic for the weights; but the
// block's products should stay near the L1 cache for the epilogue.
constexpr int64_t kMostBlockRows = 144;

// With a panel that fits in the L1 cache a tile program is most of the work, and wants small
// blocks.
constexpr int64_t kShallowElements = 8192;
constexpr int64_t kShallowBlockRows = 48;

// Rows that a kernel copies should stay in the L2 cache beside a panel.
constexpr int64_t kMostPreparedBytes = 192 << 10;

// Dividing further, to give every thread a block, would cost more in traffic than it gains.
constexpr int64_t kLeastBlockRows = 24;

}  // namespace

Gemm::Gemm(const Call& call, const Binder& binder, GemmKernel kernel, Problem problem,
           bool shares_right, ThreadPool& pool, PackedWeights& packed)
    : kernel_(kernel),
      problem_(std::move(problem)),
      panels_(kernel.panels_for(problem_.right)),
      pool_(pool),
      width_(std::max<int64_t>(panels_.stride(0), 1)),
      routine_epilogue_(EpilogueRoutine::of(*call.epilogue, binder)) {
  if (shares_right) packed_ = packed.find_or_pack(call.inputs[1], binder, panels_, pool);

  // Smaller blocks where there would be too few for the threads.
  const int64_t strips = problem_.batches * problem_.right.groups * panels_.count();
  const bool is_shallow = !routine_epilogue_ && problem_.right.terms() * width_ <= kShallowElements;
  const auto tiles_of = [&](int64_t rows) { return ceil_div(rows, kernel.tile_rows()); };
  const int64_t fitting = kMostPreparedBytes / (kernel.prepared_bytes(panels_) + 1);
  const int64_t shallow_rows =
      std::min(kShallowBlockRows * kernel.tile_columns() / width_, kMostBlockRows);
  const int64_t most =
      std::clamp(fitting, kLeastBlockRows, is_shallow ? shallow_rows : kMostBlockRows);
  const int64_t tiles = tiles_of(problem_.rows);
  const int64_t blocks = std::max(
      ceil_div(tiles, tiles_of(most)),
      std::min(ceil_div(2 * pool.threads(), strips), ceil_div(tiles, tiles_of(kLeastBlockRows))));
  block_rows_ = std::min(ceil_div(tiles, blocks) * kernel.tile_rows(), problem_.rows);
  if (routine_epilogue_) return;
  const Space space(*call.epilogue, binder.sizes());
  epilogue_.emplace(*call.epilogue, Tiling::for_blocks(space, block_rows_, width_), binder, width_);
}

void Gemm::run(const Frame& frame, const FindRows& find_rows, const FindRight& find_right) const {
  const int64_t blocks = ceil_div(problem_.rows, block_rows_);
  const int64_t groups = problem_.right.groups;
  const int64_t tiled_rows = round_up(block_rows_, kernel_.tile_rows());
  const int64_t out_bytes = round_up(tiled_rows * width_ * 8, kVectorBytes);
  const int64_t panel_bytes = packed_ ? 0 : round_up(panels_.panel_bytes(), kVectorBytes);
  const int64_t prepared_bytes =
      round_up(tiled_rows * kernel_.prepared_bytes(panels_), kVectorBytes);
  const int64_t pointer_bytes = block_rows_ * problem_.segments * 8;
  // With one row the time goes on fetching the panel, which costs as much as several rows.
  const double cycles = static_cast<double>((block_rows_ + 16) * (problem_.right.terms() + 8)) * 2;

  const int64_t tasks = problem_.batches * groups * blocks * panels_.count();
  const auto rows_of = [&](const Block& block, std::byte* memory) {
    auto* const pointers = reinterpret_cast<const std::byte**>(memory + prepared_bytes);
    find_rows(block, pointers);
    return kernel_.prepare(pointers, block.rows, problem_.segments, panels_, memory);
  };
  // If there is only one block, every task would prepare the same rows.
  std::optional<Rows> shared;
  if (tasks == panels_.count() && prepared_bytes > 0)
    shared = rows_of({0, 0, 0, problem_.rows},
                     thread_scratch(ScratchUse::SharedRows, prepared_bytes + pointer_bytes));

  pool_.run_ranges(tasks, cycles, [&](int64_t begin, int64_t end) {
    std::byte* const out = thread_scratch(ScratchUse::Products,
                                          out_bytes + panel_bytes + prepared_bytes + pointer_bytes);
    std::byte* const own_panel = out + out_bytes;
    Rows rows{};
    std::optional<TileRunner> epilogue;
    if (epilogue_) epilogue.emplace(*epilogue_, frame);
    for (int64_t task = begin; task < end; ++task) {
      const auto [strip, panel] = std::div(task, panels_.count());
      const int64_t first_row = strip % blocks * block_rows_;
      const Block block{strip / blocks / groups, strip / blocks % groups, first_row,
                        std::min(block_rows_, problem_.rows - first_row)};
      if (task == begin || panel == 0)
        rows = shared ? *shared : rows_of(block, own_panel + panel_bytes);
      if (!packed_) panels_.pack(find_right(block.batch), block.group, panel, own_panel);
      const int64_t row = block.batch * problem_.rows + first_row;
      const int64_t column = block.group * problem_.right.columns + panels_.first_column(panel);
      const int64_t columns = panels_.columns(panel);
      const auto finish = [&](const std::byte* products, int64_t first, int64_t count) {
        routine_epilogue_->run(frame, products, width_, row + first, count, column, columns);
      };
      kernel_.multiply(
          rows, panels_, panel,
          packed_ ? static_cast<std::byte*>(packed_->data()) + panels_.offset(block.group, panel)
                  : own_panel,
          out, width_, routine_epilogue_ ? RowsDone(std::cref(finish)) : RowsDone());
      if (epilogue) epilogue->run_block(out, row, block.rows, column, columns);
    }
  });
}

std::string Gemm::schedule() const {
  return fmt::format("{} x {} x {}{} in blocks of {} x {}, {}{}", problem_.rows,
                     problem_.right.terms(), problem_.right.columns,
                     problem_.batches > 1 ? fmt::format(", {} times,", problem_.batches) : "",
                     block_rows_, width_, packed_ ? "weights packed once" : "packed on each run",
                     epilogue_ ? epilogue_->loops_text() : "");
}

}  // namespace onnxfuse::backend::cpu
