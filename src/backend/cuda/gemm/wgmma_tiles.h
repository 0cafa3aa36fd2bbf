#pragma once

#include "backend/cuda/gemm/bound_product.h"

namespace onnxfuse::backend::cuda {

struct WgmmaTile {
  /// One warpgroup, which either shares its multiprocessor with another block or has all of its
  /// shared memory for a deep ring. Or two warpgroups, with one tile or one each.
  enum class Team : uint8_t { Alone, Deep, Together, InTurns };

  int64_t rows;
  int64_t columns;
  Team team;

  int64_t warpgroups() const { return team < Team::Together ? 1 : 2; }
  int64_t resident_blocks() const { return team == Team::Alone ? 2 : 1; }
  int64_t bands() const { return rows / (team == Team::Together ? 128 : 64); }
  bool may_split() const { return warpgroups() == 1 || rows > 128; }
};

struct WgmmaPlan {
  WgmmaTile tile;
  int64_t splits = 1;
};

/// Depends only on sizes, types and the epilogue, so equal runs sum in the same order.
WgmmaPlan choose_wgmma_plan(const BoundProduct& at);

}  // namespace onnxfuse::backend::cuda
