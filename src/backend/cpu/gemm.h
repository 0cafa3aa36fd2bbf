#pragma once

#include <functional>

#include "backend/cpu/finisher.h"
#include "backend/cpu/packed_matrix.h"
#include "backend/cpu/tile_program.h"

namespace onnxfuse::backend::cpu {

/// For each segment of the depth in turn, a pointer for each of `count` rows.
struct Rows {
  const std::byte* const* pointers;
  int64_t count;
  int64_t segments;
};

/// Given the products of `count` rows as soon as they are complete, and they need not last.
using RowsDone = std::function<void(const std::byte* products, int64_t first, int64_t count)>;

/// Writes whole vectors to `out`, whose rows are `out_stride` elements apart.
void multiply_panel(Rows rows, const Panels& panels, int64_t panel, const std::byte* panel_data,
                    std::byte* out, int64_t out_stride, const RowsDone& done = {});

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
  Gemm(const Call& call, const Binder& binder, Problem problem, bool shares_right, ThreadPool& pool,
       PackedWeights& packed);

  bool is_packed() const { return packed_.has_value(); }

  void run(const Frame& frame, const FindRows& find_rows, const FindRight& find_right) const;

  std::string schedule() const;

 private:
  Problem problem_;
  Panels panels_;
  std::optional<Tensor> packed_;
  ThreadPool& pool_;
  int64_t width_;  // Of a full panel.
  std::optional<Finisher> finisher_;
  int64_t block_rows_;
  std::optional<TileProgram> epilogue_;  // If there is no finisher.
};

}  // namespace onnxfuse::backend::cpu
