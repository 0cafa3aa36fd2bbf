#pragma once

#include "backend/attention.h"
#include "backend/cpu/attention/score_rows.h"
#include "backend/cpu/gemm/microkernel.h"
#include "backend/cpu/gemm/packed_matrix.h"

namespace onnxfuse::backend::cpu {

/// Consecutive keys, from the start of a cell.
struct KeyRange {
  int64_t first;
  int64_t count;
};

/// Floats, in rows that have room for a whole last vector.
struct FloatRows {
  float* data;
  int64_t stride;

  float* operator[](int64_t row) const { return data + row * stride; }
};

/// Multiplies by the keys and the values of one head at a time. For many queries it packs each cell
/// when that is first needed. For a few it reads them where they lie.
class Head {
 public:
  /// What all threads share.
  struct Layout {
    explicit Layout(const BoundAttention& at);

    /// Of the memory that a `Head` needs.
    int64_t bytes() const;

    const BoundAttention& at;
    Microkernels microkernels;
    ScoreRoutines routines;
    bool reads_in_place;
    int64_t panel_width;
    int64_t cells;
    Panels cell_keys;  // Of a whole cell.
    Panels cell_values;
  };

  Head(const Layout& layout, std::byte* memory);

  /// Until the next call, any range that ends within a cell ends at the same key.
  void open(const std::byte* keys, const std::byte* values);

  /// The queries are dense.
  void score(const float* queries, int64_t rows, KeyRange range, FloatRows scores);

  /// Adds the weighted values to `mixed`. The range has been scored.
  void mix(FloatRows weights, int64_t rows, KeyRange range, FloatRows mixed) const;

 private:
  void pack(KeyRange cell);
  std::byte* packed_keys(int64_t key) const;
  std::byte* packed_values(int64_t panel, int64_t key) const;
  void multiply(const float* left, int64_t left_stride, int64_t rows, int64_t columns,
                MicroProduct product) const;

  const Layout& layout_;
  const BoundAttention& at_;
  int64_t element_bytes_;
  std::byte* packed_keys_;
  std::byte* packed_values_;
  std::span<bool> is_packed_;
  const std::byte* keys_ = nullptr;
  const std::byte* values_ = nullptr;
};

}  // namespace onnxfuse::backend::cpu
