// The innermost loop of every matrix product.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "backend/cpu/gemm/finishing.h"
#include "backend/cpu/gemm/outliers.h"
#include "backend/cpu/simd/routines.h"
#include "core/util.h"
#include "onnxfuse/dtype.h"

namespace onnxfuse::backend::cpu {

/// Six rows leave a register for each broadcast beside the accumulators, whether a processor has 16
/// registers and a panel two vectors, or 32 and four.
inline constexpr int64_t kMicroRows = 6;

/// For each segment of the depth in turn, a pointer for each of `count` rows.
struct Rows {
  const std::byte* const* pointers;
  int64_t count;
  int64_t segments;
  const std::byte* transposed = nullptr;  // A copy, if there are outliers to multiply.
};

/// Memory that lies as a block of products does.
struct Matrices {
  static constexpr int kMost = 3;

  struct Matrix {
    const std::byte* corner;
    int64_t row_bytes;
    int64_t element_bytes;
  };

  std::array<Matrix, kMost> each;
  int count = 0;

  void prefetch(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    for (const auto& [corner, row_bytes, element_bytes] : std::span(each).first(count)) {
      for (int64_t at = column * element_bytes; at < (column + columns) * element_bytes;
           at += kCacheLine) {
        for (int64_t i = row; i < row + rows; ++i)
          __builtin_prefetch(corner + i * row_bytes + at, 0, 2);
      }
    }
  }
};

/// A few rows times a panel. The rows are in the compute type of the panel, and may come in
/// segments, as the taps of a convolution do.
struct MicroProduct {
  const std::byte* const* rows;  // For each segment, one pointer for each row.
  int64_t segment_stride;        // In pointers.
  int64_t segments;
  int64_t skipped;  // Elements to skip at the start of each segment.
  int64_t depth;    // Elements to take from each.

  const std::byte* panel;
  int64_t panel_stride;  // In elements.

  std::byte* out;  // Whole vectors are written.
  int64_t out_stride;
  bool accumulates;

  /// One line from here on is fetched for each element of depth. For one row of floats it may be
  /// null.
  const std::byte* prefetch;
  int64_t row_bytes;  // From one row to the next, for a kernel that has them copied.

  /// For a kernel that `has_float_totals`: takes the place of `out`, at this row and column.
  const Finishing* finishing;
  int64_t row;
  int64_t column;

  /// For a panel without its `Outliers`: their run, and their sums for these rows if it had any.
  int run;
  const int16_t* outlier_sums;
};

using Microkernel = void (*)(const MicroProduct&);

/// For many rows at once, whose `count` is a multiple of the unit.
struct OutlierRoutines {
  static constexpr int64_t kRowUnit = 32;

  void (*transpose)(const std::byte* rows, int64_t count, int64_t row_bytes, std::byte* to);

  /// Writes the outliers' sums for each row, and the panel's words without them.
  void (*separate)(const Outliers& outliers, const std::byte* transposed, int64_t count,
                   int16_t* sums, std::byte* words);
};

/// One arithmetic, for a full tile of `rows` by `vectors` and for each smaller one.
struct Microkernels {
  int64_t rows;
  int64_t vectors;
  int64_t lanes;  // The columns of a vector.
  const Microkernel* table;

  int64_t total_bytes;

  /// For a kernel that cannot read rows where they lie: writes each row's segments in turn, with
  /// four bytes for each element of the panel's depth.
  void (*copy_rows)(Rows rows, int64_t segment_depth, std::byte* to, int64_t row_bytes) = nullptr;

  /// The kernel takes this much depth at a time, so panels and copied rows are padded with zeros.
  int64_t depth_unit = 1;

  /// This much of a panel stays in the L2 cache while the block's rows pass over it. It also bounds
  /// the length of a running sum.
  int64_t most_depth = 512;

  bool has_float_totals = false;  // In registers, where a `Finishing` can take them.

  std::optional<OutlierRoutines> outliers;

  Microkernel find(int64_t tile_rows, int64_t tile_columns) const {
    return table[(tile_rows - 1) * vectors + ceil_div(tile_columns, lanes) - 1];
  }
};

/// For panels of `type`. An int16 is two signed bytes along the depth, for rows of unsigned ones.
Microkernels portable_microkernels(DType type);

#ifdef __aarch64__
inline constexpr bool kIsArm = true;
#else
inline constexpr bool kIsArm = false;
#endif

// Each of the rest is there only if the processor has the instructions.

/// For words of four such bytes. On Arm the rows are signed too.
std::optional<Microkernels> dot_microkernels();

/// For the same words without such an instruction, in panels with `Outliers`.
std::optional<Microkernels> narrow_sum_microkernels();

/// For words of eight.
std::optional<Microkernels> i8mm_microkernels();

/// For words of two bfloat16, and rows of the same.
std::optional<Microkernels> bfloat16_dot_microkernels();

/// For 32-bit words, and rows of uint8 or bfloat16.
std::optional<Microkernels> amx_microkernels(DType row_type);

}  // namespace onnxfuse::backend::cpu
