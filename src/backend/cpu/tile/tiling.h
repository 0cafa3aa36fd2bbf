#pragma once

#include "backend/space.h"

namespace onnxfuse::backend::cpu {

/// How a kernel's space is cut into tiles of rows and columns. Either may be a reduced axis.
struct Tiling {
  /// Visits the tiles along one axis.
  struct Loop {
    int axis;
    int64_t step;
    int64_t count;
  };

  /// Chooses from the kernel's strides alone, so that the order of a sum depends on nothing else.
  static Tiling choose(const Kernel& kernel, Space space);

  /// For part of a call, which is run on blocks of the last two axes, of at most these sizes.
  static Tiling for_blocks(Space space, int64_t rows, int64_t columns);

  /// A block's rows should be a multiple of this, so that it writes whole lines of a transposed
  /// result.
  static int64_t block_row_unit(const Space& space);

  const Space::Axis& row() const { return space.axes[row_axis]; }
  const Space::Axis& column() const { return space.axes[column_axis]; }

  /// The number of tiles along the reduced axes, or along the others.
  int64_t tiles(bool reduced) const;

  Space space;
  int row_axis;
  int column_axis;
  int64_t rows;
  int64_t columns;
  bool has_whole_rows = false;     // Whether every tile spans the column axis.
  bool has_whole_columns = false;  // And the row axis.

  std::vector<Loop> kept_loops;  // Outermost first.
  std::vector<Loop> reduced_loops;
};

}  // namespace onnxfuse::backend::cpu
