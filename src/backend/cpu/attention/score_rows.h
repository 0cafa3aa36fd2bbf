// The SIMD parts of attention that are not a GEMM.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/dtype.h"

namespace onnxfuse::backend::cpu {

/// The softmax of one query, over the keys so far.
struct RunningSoftmax {
  float highest = -HUGE_VALF;
  float total = 0;
};

/// A few queries times keys that are read where they lie. The depth is whole vectors.
struct KeyProducts {
  const float* queries;  // Dense.
  int64_t rows;
  int64_t depth;

  const std::byte* keys;
  int64_t key_stride;  // In elements.
  int64_t count;

  float* out;  // With room for a multiple of four in each row.
  int64_t out_stride;
};

struct ScoreRoutines {
  void (*multiply_keys)(const KeyProducts&);

  /// Replaces further scores by their weights, and rescales what was `mixed` with the earlier ones.
  /// The scores have room for whole cells, and `mixed` for whole vectors.
  void (*turn_into_weights)(RunningSoftmax&, float* scores, int64_t count, float* mixed,
                            int64_t width);

  void (*scale)(float* values, int64_t count, float factor);
};

ScoreRoutines find_score_routines(DType keys);

}  // namespace onnxfuse::backend::cpu
