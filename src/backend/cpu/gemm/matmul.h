#pragma once

#include "backend/cpu/gemm/gemm.h"

namespace onnxfuse::backend::cpu {

class MatMulLaunch : public Launch {
 public:
  MatMulLaunch(const Call& call, const Binder& binder, GemmKernel kernel, ThreadPool& pool,
               PackedWeights& packed);

  void run(const Frame& frame) const override;

  /// See `Gemm::runs_in_parts`.
  bool runs_in_parts() const { return gemm_.runs_in_parts(); }
  void run_rows(const Frame& frame, int64_t first, int64_t count) const;

  std::string schedule() const override { return gemm_.schedule(); }

 private:
  void find_rows(const Frame& frame, const Gemm::Block& block, const std::byte** rows) const;

  Array left_;
  Gemm gemm_;
  std::optional<Array> right_;
};

}  // namespace onnxfuse::backend::cpu
