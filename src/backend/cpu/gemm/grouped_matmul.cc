// Each run sorts the rows by group, and multiplies only the groups that have any.
#include "backend/cpu/gemm/rows.h"
#include "backend/cpu/simd/routines.h"
#include "backend/cpu/simd/scratch.h"
#include "core/fail.h"

namespace onnxfuse::backend::cpu {
namespace {

// As many rows share a panel as have their products stay near the L1 cache.
constexpr int64_t kMostGroupedRows = 96;

class GroupedLaunch : public Launch {
 public:
  GroupedLaunch(const Call& call, const Binder& binder, GemmKernel kernel, ThreadPool& pool,
                PackedWeights& packed)
      : rows_(binder.array(call.inputs[0])),
        choices_(binder.array(call.inputs[2])),
        result_(binder.array(call.outputs[0])),
        kernel_(kernel),
        panels_(kernel.panels_for(layout_of(call, binder.sizes()))),
        packed_(packed.find_or_pack(call.inputs[1], binder, panels_, pool)),
        narrow_(find_conversion(compute_type(result_.type), result_.type)),
        pool_(pool) {
    if (!packed_) weights_ = binder.array(call.inputs[1]).place;
  }

  void run(const Frame& frame) const override {
    const int64_t* const choices = frame[choices_.place].as<int64_t>();
    std::vector<int64_t> order(choices_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t row) { return choices[row]; });
    std::vector<std::span<const int64_t>> blocks;
    for (const int64_t& row : order) {
      const bool joins = !blocks.empty() && blocks.back().size() < kMostGroupedRows &&
                         choices[blocks.back()[0]] == choices[row];
      if (!joins) blocks.emplace_back(&row, 0);
      blocks.back() = {blocks.back().data(), &row + 1};
    }
    const int64_t typical_rows = std::ssize(order) / std::ssize(blocks);
    const double cycles = static_cast<double>((typical_rows + 8) * panels_.layout().terms()) * 2;
    pool_.run_ranges(std::ssize(blocks) * panels_.count(), cycles, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const auto [block, panel] = std::div(task, panels_.count());
        multiply(frame, blocks[block], choices[blocks[block][0]], panel);
      }
    });
  }

  std::string schedule() const override {
    const MatrixLayout& layout = panels_.layout();
    return fmt::format("{} x {} x {} among {} groups, {}", choices_.size(), layout.terms(),
                       layout.columns, layout.groups,
                       packed_ ? "weights packed once" : "packed on each run");
  }

 private:
  static MatrixLayout layout_of(const Call& call, const ir::Sizes& sizes) {
    const auto& matmul = std::get<ir::GroupedMatMul>(call.primitive);
    const Shape shape = sizes(call.inputs[1].shape);
    const Shape strides = sizes(call.inputs[1].strides);
    return {.type = call.inputs[1].type,
            .depth_shape = {shape[2]},
            .depth_strides = {strides[2]},
            .columns = shape[1],
            .column_stride = strides[1],
            .groups = shape[0],
            .group_stride = strides[0],
            .coding = matmul.coding};
  }

  void multiply(const Frame& frame, std::span<const int64_t> block, int64_t group,
                int64_t panel) const {
    const auto element_bytes = static_cast<int64_t>(size_of(rows_.type));
    std::array<const std::byte*, kMostGroupedRows> rows;
    std::ranges::transform(block, rows.begin(), [&](int64_t row) {
      const auto [token, selection] = std::div(row, rows_.shape[1]);
      return frame[rows_.place].pointer +
             (token * rows_.strides[0] + selection * rows_.strides[1]) * element_bytes;
    });
    const int64_t row_bytes = kernel_.tile_columns() * element_bytes;
    const int64_t out_bytes = round_up(kMostGroupedRows * row_bytes, kVectorBytes) + kVectorBytes;
    std::byte* const out = thread_scratch(
        ScratchUse::Products, out_bytes + (packed_ ? 0 : panels_.panel_bytes() + kVectorBytes));
    if (!packed_) panels_.pack(frame[weights_].pointer, group, panel, out + out_bytes);
    kernel_.multiply({rows.data(), std::ssize(block), 1}, panels_, panel,
                     packed_
                         ? static_cast<std::byte*>(packed_->data()) + panels_.offset(group, panel)
                         : out + out_bytes,
                     out, kernel_.tile_columns());
    for (std::byte* products = out; const int64_t row : block) {
      const int64_t place = row * result_.shape[2] + panels_.first_column(panel);
      const Strip to{frame[result_.place].pointer + place * size_of(result_.type)};
      narrow_(
          {1, panels_.columns(panel), to, {Strip{std::exchange(products, products + row_bytes)}}});
    }
  }

  Array rows_;
  Array choices_;
  Array result_;
  GemmKernel kernel_;
  Panels panels_;
  std::optional<Tensor> packed_;
  Place weights_;  // Unless they are packed.
  Routine narrow_;
  ThreadPool& pool_;
};

}  // namespace

LaunchPtr bind_grouped_matmul(const Call& call, const Binder& binder, GemmKernel kernel,
                              ThreadPool& pool, PackedWeights& packed) {
  return std::make_shared<GroupedLaunch>(call, binder, kernel, pool, packed);
}

TableRow grouped_gemm_row(ThreadPool& pool, PackedWeights& packed) {
  return {{.name = "grouped_gemm",
           .kind = Implementation::Kind::GroupedProduct,
           .summary = "floats, with the rows sorted by group",
           .lower = with_wide_rows,
           .reads_in_place = gemm_reads_in_place},
          [&](const Call& call, const Binder& binder) {
            const GemmKernel kernel(portable_microkernels(call.inputs[1].type));
            return bind_grouped_matmul(call, binder, kernel, pool, packed);
          }};
}

}  // namespace onnxfuse::backend::cpu
