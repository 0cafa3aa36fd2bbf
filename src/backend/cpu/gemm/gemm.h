#pragma once

#include <functional>

#include "backend/cpu/gemm/epilogue.h"
#include "backend/cpu/gemm/gemm_kernel.h"

namespace onnxfuse::backend::cpu {

/// The part that matmuls and convolutions share: rows times panels, block by block, each block
/// finished by the epilogue while it is in the cache.
class Gemm {
 public:
  /// The result has `batches * rows` rows, and `groups * columns` columns.
  struct Problem {
    int64_t batches;
    int64_t rows;
    int64_t segments;  // Into which each row's depth is divided.
    MatrixLayout right;
  };

  /// Which rows of the left operand a block needs.
  struct Block {
    int64_t batch;
    int64_t group;
    int64_t first_row;
    int64_t rows;
  };

  /// Writes, for each segment in turn, a pointer for each of the block's rows.
  using FindRows = std::function<void(const Block&, const std::byte**)>;

  /// Gives the right operand of a batch, unless it is a packed weight.
  using FindRight = std::function<const std::byte*(int64_t batch)>;

  /// The right operand is packed once if it is a weight that all batches share.
  Gemm(const Call& call, const Binder& binder, GemmKernel kernel, Problem problem,
       bool shares_right, ThreadPool& pool, PackedWeights& packed);

  bool is_packed() const { return packed_.has_value(); }

  void run(const Frame& frame, const FindRows& find_rows, const FindRight& find_right) const;

  /// Whether it can `run_rows`, which is on the calling thread alone. That does the whole tiles
  /// that the rows lie in, for a shorter tile would sum in another order.
  bool runs_in_parts() const {
    return has_bands_ && problem_.batches * problem_.segments * problem_.right.groups == 1 &&
           kernel_.prepared_bytes(panels_) == 0;
  }
  void run_rows(const Frame& frame, const FindRows& find_rows, int64_t first, int64_t count) const;

  std::string schedule() const;

 private:
  int64_t choose_band() const;
  int64_t choose_block_rows() const;
  int64_t out_bytes() const;
  std::string outliers_text() const;

  const std::byte* packed_panel(int64_t group, int64_t panel) const {
    return static_cast<std::byte*>(packed_->data()) + panels_.offset(group, panel);
  }

  /// A block times the panels from `panel` on, and its epilogue. `row` is the result's.
  struct Task {
    Rows rows;
    int64_t row;
    int64_t group;
    int64_t panel;
    const std::byte* panel_data;
    std::byte* out;
  };

  void run_panel(const Task& task, Epilogue::Runner& epilogue) const;
  void run_band(const Task& task, Epilogue::Runner& epilogue) const;

  GemmKernel kernel_;
  Problem problem_;
  Panels panels_;
  std::optional<Tensor> packed_;
  ThreadPool& pool_;
  bool has_bands_;
  int64_t band_;   // The panels of a task.
  int64_t width_;  // Of the widest task.
  bool has_simple_epilogue_;
  int64_t block_rows_;
  int64_t finished_rows_;  // How many the epilogue takes at once.
  Epilogue epilogue_;
};

}  // namespace onnxfuse::backend::cpu
