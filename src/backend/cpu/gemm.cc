#include "backend/cpu/gemm.h"

#include <cstring>

#include "backend/cpu/microkernel.h"
#include "backend/cpu/scratch.h"
#include "backend/cpu/tile_runner.h"
#include "core/dtype.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// A block's rows share each panel, so more of them means less traffic for the weights; but the
// block's products should stay near the L1 cache for the epilogue.
constexpr int64_t kMostBlockRows = 24 * kMicroRows;

// With a panel that fits in the L1 cache a tile program is most of the work, and wants small
// blocks.
constexpr int64_t kShallowElements = 8192;
constexpr int64_t kShallowBlockRows = 8 * kMicroRows;

// This much of a panel stays in the L2 cache while the block's rows pass over it. It also bounds
// the length of a running sum.
constexpr int64_t kMostDepth = 512;

constexpr int64_t kCacheLine = 64;

// This much of a quantised panel is expanded at a time, and stays in the L1 cache.
constexpr int64_t kExpandedDepth = 64;

void multiply_quantized(Rows rows, const Panels& panels, int64_t panel, const std::byte* panel_data,
                        std::byte* out, int64_t out_stride, const RowsDone& done) {
  alignas(kVectorBytes) std::array<float, kExpandedDepth * kVectorBytes> expanded;
  const int64_t terms = panels.layout().terms();
  const int64_t columns = panels.columns(panel);
  const Microkernel full = find_microkernel(DType::Float32, kMicroRows, columns);
  const Microkernel last =
      find_microkernel(DType::Float32, (rows.count - 1) % kMicroRows + 1, columns);
  MicroProduct product{.segments = 1,
                       .panel = reinterpret_cast<std::byte*>(expanded.data()),
                       .panel_stride = panels.stride(panel),
                       .out_stride = out_stride,
                       .prefetch = product.panel};
  for (; product.skipped < terms; product.skipped += kExpandedDepth, product.accumulates = true) {
    product.depth = std::min(kExpandedDepth, terms - product.skipped);
    dequantize(panels.layout().coding, panel_data, product.panel_stride, product.skipped,
               product.depth, expanded.data());
    for (int64_t row = 0; row < rows.count; row += kMicroRows) {
      product.rows = rows.pointers + row;
      product.out = out + row * out_stride * sizeof(float);
      (row + kMicroRows < rows.count ? full : last)(product);
    }
  }
  if (done) done(out, 0, rows.count);
}

}  // namespace

void multiply_panel(Rows rows, const Panels& panels, int64_t panel, const std::byte* panel_data,
                    std::byte* out, int64_t out_stride, const RowsDone& done) {
  if (panels.layout().coding.bits != 0)
    return multiply_quantized(rows, panels, panel, panel_data, out, out_stride, done);
  const auto [pointers, count, segments] = rows;
  const DType type = panels.layout().type;
  const int64_t columns = panels.columns(panel);
  const int64_t out_row_bytes = out_stride * static_cast<int64_t>(size_of(compute_type(type)));
  const int64_t depth = panels.layout().depth() / segments;
  if (depth == 0) std::memset(out, 0, count * out_row_bytes);
  if (depth == 0 && done) done(out, 0, count);

  // A chunk is several whole segments, or an even part of one.
  const int64_t chunk_segments = std::max<int64_t>(kMostDepth / std::max<int64_t>(depth, 1), 1);
  const int64_t chunk_depth = ceil_div(depth, std::max<int64_t>(ceil_div(depth, kMostDepth), 1));
  const Microkernel full = find_microkernel(type, kMicroRows, columns);
  const Microkernel last = find_microkernel(type, (count - 1) % kMicroRows + 1, columns);
  MicroProduct product{.segment_stride = count,
                       .panel = panel_data,
                       .panel_stride = panels.stride(panel),
                       .out_stride = out_stride};
  for (int64_t segment = 0; segment < segments; segment += chunk_segments) {
    product.segments = std::min(chunk_segments, segments - segment);
    for (product.skipped = 0; product.skipped < depth; product.skipped += chunk_depth) {
      product.depth = std::min(chunk_depth, depth - product.skipped);
      const int64_t steps = product.segments * product.depth;
      const std::byte* next = product.panel + steps * product.panel_stride * size_of(type);
      const bool is_final =
          segment + product.segments == segments && product.skipped + product.depth == depth;
      for (int64_t row = 0; row < count; row += kMicroRows) {
        product.rows = pointers + segment * count + row;
        product.out = done && is_final && !product.accumulates ? out : out + row * out_row_bytes;
        // The last few passes over this chunk fetch the next, a part each.
        const int64_t passes_left = (count - row - 1) / kMicroRows;
        const int64_t part = (next - product.panel) - (passes_left + 1) * steps * kCacheLine;
        product.prefetch = part >= 0 ? next + part : product.panel;
        (passes_left > 0 ? full : last)(product);
        if (is_final && done) done(product.out, row, std::min(kMicroRows, count - row));
      }
      product.panel = next;
      product.accumulates = true;
    }
  }
}

Gemm::Gemm(const Call& call, const Binder& binder, Problem problem, bool shares_right,
           ThreadPool& pool, PackedWeights& packed)
    : problem_(std::move(problem)),
      panels_(problem_.right),
      pool_(pool),
      width_(panel_width(problem_.right.type)),
      finisher_(Finisher::of(*call.epilogue, binder)) {
  const Region& right = call.inputs[1];
  const WeightPtr& weight = binder.weight(right.buffer);
  const auto is_static = std::mem_fn(&ir::Dim::is_static);
  if (weight && shares_right && right.offset.is_static() &&
      std::ranges::all_of(right.shape, is_static) &&
      std::ranges::all_of(right.strides, is_static)) {
    const int64_t offset = binder.sizes()(right.offset) * static_cast<int64_t>(size_of(right.type));
    packed_ = packed.get(weight, offset, panels_, pool);
  }

  // Smaller blocks where there would be too few for the threads.
  const int64_t strips = problem_.batches * problem_.right.groups * panels_.count();
  const int64_t most_rows = !finisher_ && problem_.right.terms() * width_ <= kShallowElements
                                ? kShallowBlockRows
                                : kMostBlockRows;
  const int64_t blocks = std::max(
      ceil_div(problem_.rows, most_rows),
      std::min(ceil_div(2 * pool.threads(), strips), ceil_div(problem_.rows, 4 * kMicroRows)));
  block_rows_ = std::min(round_up(ceil_div(problem_.rows, blocks), kMicroRows), problem_.rows);

  const Kernel& kernel = *call.epilogue;
  if (finisher_) return;
  epilogue_.emplace(kernel, Tiling::for_blocks(Space(kernel, binder.sizes()), block_rows_, width_),
                    binder, width_);
}

void Gemm::run(const Frame& frame, const FindRows& find_rows, const FindRight& find_right) const {
  const int64_t blocks = ceil_div(problem_.rows, block_rows_);
  const int64_t groups = problem_.right.groups;
  const int64_t out_bytes = round_up(block_rows_ * width_ * 8, kVectorBytes);
  const int64_t panel_bytes = packed_ ? 0 : round_up(panels_.panel_bytes(), kVectorBytes);
  const int64_t pointers = block_rows_ * problem_.segments;
  // With one row the time goes on fetching the panel, which costs as much as several rows.
  const double cycles = static_cast<double>((block_rows_ + 8) * (problem_.right.terms() + 8)) * 2;

  const int64_t tasks = problem_.batches * groups * blocks * panels_.count();
  pool_.run_ranges(tasks, cycles, [&](int64_t begin, int64_t end) {
    std::byte* const out =
        thread_scratch(ScratchUse::Products, out_bytes + panel_bytes + pointers * 8);
    std::byte* const own_panel = out + out_bytes;
    auto* const rows = reinterpret_cast<const std::byte**>(own_panel + panel_bytes);
    std::optional<TileRunner> epilogue;
    if (epilogue_) epilogue.emplace(*epilogue_, frame);
    for (int64_t task = begin; task < end; ++task) {
      const auto [strip, panel] = std::div(task, panels_.count());
      const int64_t first_row = strip % blocks * block_rows_;
      const Block block{strip / blocks / groups, strip / blocks % groups, first_row,
                        std::min(block_rows_, problem_.rows - first_row)};
      if (task == begin || panel == 0) find_rows(block, rows);
      if (!packed_) panels_.pack(find_right(block.batch), block.group, panel, own_panel);
      const int64_t row = block.batch * problem_.rows + first_row;
      const int64_t column = block.group * problem_.right.columns + panels_.first_column(panel);
      const int64_t columns = panels_.columns(panel);
      const auto finish = [&](const std::byte* products, int64_t first, int64_t count) {
        finisher_->run(frame, products, width_, row + first, count, column, columns);
      };
      multiply_panel(
          {rows, block.rows, problem_.segments}, panels_, panel,
          packed_ ? static_cast<std::byte*>(packed_->data()) + panels_.offset(block.group, panel)
                  : own_panel,
          out, width_, finisher_ ? RowsDone(std::cref(finish)) : RowsDone());
      if (epilogue) epilogue->run_block(out, row, block.rows, column, columns);
    }
  });
}

std::string Gemm::schedule() const {
  return fmt::format("{} x {} x {}{} in blocks of {} x {}, {}", problem_.rows,
                     problem_.right.terms(), problem_.right.columns,
                     problem_.batches > 1 ? fmt::format(", {} times,", problem_.batches) : "",
                     block_rows_, width_, packed_ ? "weights packed once" : "packed on each run");
}

}  // namespace onnxfuse::backend::cpu
