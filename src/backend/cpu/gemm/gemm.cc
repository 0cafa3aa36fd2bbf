#include "backend/cpu/gemm/gemm.h"

#include "backend/cpu/simd/scratch.h"
#include "core/dtype.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// A block's rows share each panel, so more of them means less traffic for the weights; but the
// block's products should stay near the L1 cache for the epilogue.
constexpr int64_t kMostBlockRows = 144;
constexpr int64_t kMostExpandingBlockRows = 192;

// With a panel that fits in the L1 cache a tile program is most of the work, and wants small
// blocks.
constexpr int64_t kShallowElements = 8192;
constexpr int64_t kShallowBlockRows = 48;

// Rows that a kernel copies should stay in the L2 cache beside a panel.
constexpr int64_t kMostPreparedBytes = 320 << 10;

// Dividing further, to give every thread a block, would cost more in traffic than it gains.
constexpr int64_t kLeastBlockRows = 24;

// A band stays in the L2 cache, beside the next one and a block's rows.
constexpr int64_t kMostBandBytes = 96 << 10;
constexpr int64_t kMostBandColumns = 256;

// Enough products to amortise an epilogue's start, and few enough for the L1 cache.
constexpr int64_t kFinishedElements = 1536;

}  // namespace

Gemm::Gemm(const Call& call, const Binder& binder, GemmKernel kernel, Problem problem,
           bool shares_right, ThreadPool& pool, PackedWeights& packed)
    : kernel_(kernel),
      problem_(std::move(problem)),
      panels_(kernel.panels_for(problem_.right)),
      packed_(shares_right ? packed.find_or_pack(call.inputs[1], binder, panels_, pool)
                           : std::nullopt),
      pool_(pool),
      has_bands_(packed_ && kernel.takes_bands(panels_)),
      band_(has_bands_ ? choose_band() : 1),
      width_(std::clamp<int64_t>(band_ * kernel.tile_columns(), 1,
                                 std::max<int64_t>(panels_.padded_columns(), 1))),
      has_simple_epilogue_(Epilogue::is_simple(*call.epilogue)),
      block_rows_(choose_block_rows()),
      finished_rows_(
          has_bands_ && Epilogue::row_unit(*call.epilogue, binder) == 1
              ? std::min(round_up(ceil_div(kFinishedElements, width_), kernel.tile_rows()),
                         block_rows_)
              : block_rows_),
      epilogue_(*call.epilogue, binder, finished_rows_, width_) {}

int64_t Gemm::choose_band() const {
  const int64_t most = std::clamp<int64_t>(kMostBandBytes / panels_.panel_bytes(), 1,
                                           kMostBandColumns / kernel_.tile_columns());
  const int64_t blocks = std::max<int64_t>(
      problem_.batches * problem_.right.groups * ceil_div(problem_.rows, kLeastBlockRows), 1);
  const int64_t bands =
      std::max(ceil_div(panels_.count(), most), ceil_div(2 * pool_.threads(), blocks));
  return std::max<int64_t>(ceil_div(panels_.count(), bands), 1);
}

// Smaller blocks where there would be too few for the threads.
int64_t Gemm::choose_block_rows() const {
  const int64_t strips =
      problem_.batches * problem_.right.groups * ceil_div(panels_.count(), band_);
  const bool is_shallow =
      !has_bands_ && !has_simple_epilogue_ && problem_.right.terms() * width_ <= kShallowElements;
  const auto units_of = [&](int64_t rows) { return ceil_div(rows, kernel_.row_unit()); };
  const int64_t fitting = kMostPreparedBytes / (kernel_.prepared_bytes(panels_) + 1);
  const int64_t shallow_rows =
      std::min(kShallowBlockRows * kernel_.tile_columns() / width_, kMostBlockRows);
  // Each block expands quantised weights again.
  const bool expands = problem_.right.coding.bits != 0 && kernel_.prepared_bytes(panels_) == 0;
  const int64_t most = std::clamp(fitting, kLeastBlockRows,
                                  expands      ? kMostExpandingBlockRows
                                  : is_shallow ? shallow_rows
                                               : kMostBlockRows);
  const int64_t units = units_of(problem_.rows);
  const int64_t blocks = std::max(
      ceil_div(units, units_of(most)),
      std::min(ceil_div(2 * pool_.threads(), strips), ceil_div(units, units_of(kLeastBlockRows))));
  return std::min(round_up(ceil_div(problem_.rows, blocks), kernel_.tile_rows()), problem_.rows);
}

void Gemm::run_panel(const Task& task, Epilogue::Runner& epilogue) const {
  const int64_t column = task.group * problem_.right.columns + panels_.first_column(task.panel);
  const auto finish = [&](std::byte* products, int64_t first, int64_t count) {
    epilogue.finish(products, task.row + first, count, column, panels_.columns(task.panel));
  };
  // A simple epilogue is cheap enough to run on each tile, whose stores then drain under the next
  // one.
  kernel_.multiply(task.rows, panels_, task.panel, task.panel_data, task.out, width_,
                   has_simple_epilogue_ ? RowsDone(std::cref(finish)) : RowsDone());
  if (!has_simple_epilogue_) finish(task.out, 0, task.rows.count);
}

void Gemm::run_band(const Task& task, Epilogue::Runner& epilogue) const {
  const int64_t count = std::min(band_, panels_.count() - task.panel);
  PanelBand band{task.panel, count, task.panel_data,
                 task.panel + count < panels_.count()
                     ? task.panel_data + count * panels_.panel_bytes()
                     : nullptr};
  band.separated = kernel_.separate(task.rows, panels_, band);
  const int64_t first_column = panels_.first_column(task.panel);
  const int64_t columns = std::min(width_, problem_.right.columns - first_column);
  const int64_t column = task.group * problem_.right.columns + first_column;
  if (const auto finishing = epilogue.finishing_at(task.row, column);
      finishing && kernel_.can_finish(columns)) {
    const Matrices ahead =
        epilogue.matrices_at(task.row + ceil_div(kFinishedElements, width_), column);
    return kernel_.multiply_band(task.rows, 0, task.rows.count, panels_, band,
                                 {task.out, 0, &*finishing, ahead});
  }
  for (int64_t first = 0; first < task.rows.count; first += finished_rows_) {
    const int64_t rows = std::min(finished_rows_, task.rows.count - first);
    const Matrices ahead = epilogue.matrices_at(task.row + first + rows, column);
    kernel_.multiply_band(task.rows, first, rows, panels_, band,
                          {task.out, width_, nullptr, ahead});
    epilogue.finish(task.out, task.row + first, rows, column, columns);
  }
}

int64_t Gemm::out_bytes() const {
  return round_up(round_up(finished_rows_, kernel_.tile_rows()) * width_ * 8, kVectorBytes);
}

void Gemm::run_rows(const Frame& frame, const FindRows& find_rows, int64_t first,
                    int64_t count) const {
  std::byte* const out = thread_scratch(ScratchUse::Products, out_bytes() + block_rows_ * 8);
  auto* const pointers = reinterpret_cast<const std::byte**>(out + out_bytes());
  Epilogue::Runner epilogue(epilogue_, frame);
  const int64_t unit = kernel_.tile_rows();
  const int64_t end = std::min(round_up(first + count, unit), problem_.rows);
  for (int64_t row = first / unit * unit; row < end; row += block_rows_) {
    const Block block{0, 0, row, std::min(block_rows_, end - row)};
    find_rows(block, pointers);
    for (int64_t panel = 0; panel < panels_.count(); panel += band_)
      run_band({{pointers, block.rows, 1}, row, 0, panel, packed_panel(0, panel), out}, epilogue);
  }
}

void Gemm::run(const Frame& frame, const FindRows& find_rows, const FindRight& find_right) const {
  const int64_t blocks = ceil_div(problem_.rows, block_rows_);
  const int64_t groups = problem_.right.groups;
  const int64_t tiled_rows = round_up(block_rows_, kernel_.row_unit());
  const int64_t panel_bytes = packed_ ? 0 : round_up(panels_.panel_bytes(), kVectorBytes);
  const int64_t prepared_bytes =
      round_up(tiled_rows * kernel_.prepared_bytes(panels_), kVectorBytes);
  const int64_t pointer_bytes = block_rows_ * problem_.segments * 8;
  // With one row the time goes on fetching the panel, which costs as much as several rows.
  const double cycles =
      static_cast<double>((block_rows_ + 16) * (problem_.right.terms() + 8) * band_) * 2;

  const int64_t bands = ceil_div(panels_.count(), band_);
  const int64_t tasks = problem_.batches * groups * blocks * bands;
  const auto rows_of = [&](const Block& block, std::byte* memory) {
    auto* const pointers = reinterpret_cast<const std::byte**>(memory + prepared_bytes);
    find_rows(block, pointers);
    return kernel_.prepare(pointers, block.rows, problem_.segments, panels_, memory);
  };
  // If there is only one block, every task would prepare the same rows.
  std::optional<Rows> shared;
  if (tasks == bands && prepared_bytes > 0)
    shared = rows_of({0, 0, 0, problem_.rows},
                     thread_scratch(ScratchUse::SharedRows, prepared_bytes + pointer_bytes));

  pool_.run_ranges(tasks, cycles, [&](int64_t begin, int64_t end) {
    std::byte* const out = thread_scratch(
        ScratchUse::Products, out_bytes() + panel_bytes + prepared_bytes + pointer_bytes);
    std::byte* const own_panel = out + out_bytes();
    Rows rows{};
    Epilogue::Runner epilogue(epilogue_, frame);
    for (int64_t task = begin; task < end; ++task) {
      const auto [strip, band] = std::div(task, bands);
      const int64_t panel = band * band_;
      const int64_t first_row = strip % blocks * block_rows_;
      const Block block{strip / blocks / groups, strip / blocks % groups, first_row,
                        std::min(block_rows_, problem_.rows - first_row)};
      if (task == begin || panel == 0)
        rows = shared ? *shared : rows_of(block, own_panel + panel_bytes);
      if (!packed_) panels_.pack(find_right(block.batch), block.group, panel, own_panel);
      const Task work{rows,
                      block.batch * problem_.rows + first_row,
                      block.group,
                      panel,
                      packed_ ? packed_panel(block.group, panel) : own_panel,
                      out};
      has_bands_ ? run_band(work, epilogue) : run_panel(work, epilogue);
    }
  });
}

std::string Gemm::outliers_text() const {
  if (!has_bands_ || !kernel_.separates(block_rows_)) return "";
  int64_t count = 0;
  int shortest = kLongestRun;
  for (int64_t group = 0; group < problem_.right.groups; ++group) {
    for (int64_t panel = 0; panel < panels_.count(); ++panel) {
      const Outliers outliers = panels_.outliers(panel, packed_panel(group, panel));
      count += outliers.count();
      shortest = std::min(shortest, outliers.run());
    }
  }
  return fmt::format(
      ", {} outliers, {}", count,
      shortest == 0 ? "some bytes widened" : fmt::format("runs of {} or more", shortest));
}

std::string Gemm::schedule() const {
  return fmt::format("{} x {} x {}{} in blocks of {} x {}, {}{}{}", problem_.rows,
                     problem_.right.terms(), problem_.right.columns,
                     problem_.batches > 1 ? fmt::format(", {} times,", problem_.batches) : "",
                     block_rows_, width_, packed_ ? "weights packed once" : "packed on each run",
                     outliers_text(), epilogue_.loops_text());
}

}  // namespace onnxfuse::backend::cpu
