#pragma once

#include "backend/launch.h"
#include "compiler/plan/simple_epilogue.h"

namespace onnxfuse::backend::cpu {

/// A simple epilogue in float32, as one routine. It is cheap enough to run on every few rows of
/// products, so that its stores drain while the next rows are multiplied.
class EpilogueRoutine {
 public:
  /// Null for any other epilogue, which needs a tile program.
  static std::optional<EpilogueRoutine> of(const Kernel& epilogue, const Binder& binder);

  /// Finishes `rows` x `columns` products that belong at (`row`, `column`) of the result. Whole
  /// vectors of them are read.
  void run(const Frame& frame, const std::byte* products, int64_t stride, int64_t row, int64_t rows,
           int64_t column, int64_t columns) const;

  /// The same, as the routine takes it.
  struct Piece {
    const float* products;
    int64_t stride;
    int64_t rows;
    int64_t columns;
    const float* bias;
    const float* residual;
    float* result;
    int64_t result_stride;  // The residual's too.
  };

  using Routine = void (*)(const Piece&);

 private:
  Routine routine_ = nullptr;
  std::optional<Place> bias_;
  std::optional<Place> residual_;
  Place result_;
  int64_t width_ = 0;
};

}  // namespace onnxfuse::backend::cpu
