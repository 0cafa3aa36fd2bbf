#pragma once

#include "backend/space.h"

namespace onnxfuse::backend::cpu {

/// How a kernel's space is cut into tiles of rows and columns. Either may be a reduced axis.
///
/// Where the innermost axes are short, the columns lie along a long one instead. A *block* is a
/// tile's columns with all of the short axes. It is *staged*: transposed once to the thread's own
/// memory, where its tiles find their columns contiguous.
struct Tiling {
  /// Visits the tiles along one axis.
  struct Loop {
    int axis;
    int64_t step;
    int64_t count;
  };

  /// An access that goes through a transposed copy, whose strides it has in `space`.
  struct Stage {
    int access;
    Shape strides;       // In memory, from block to block.
    Shape runs{0};       // The offsets in memory at which one column's runs start.
    int64_t length = 1;  // Of each run.
    int64_t offset = 0;  // Of the copy, in bytes.

    /// Of one column.
    int64_t elements() const { return length * std::ssize(runs); }
  };

  /// Chooses from the kernel's strides alone, so that the order of a sum depends on nothing else.
  /// Tiles are larger for a program that will not need registers.
  static Tiling choose(const Kernel& kernel, Space space, bool needs_registers = true);

  /// For part of a call, which is run on blocks of the last two axes, of at most these sizes.
  static Tiling for_blocks(Space space, int64_t rows, int64_t columns);

  /// A block's rows should be a multiple of this, so that it writes whole lines of a transposed
  /// result.
  static int64_t block_row_unit(const Space& space);

  const Space::Axis& row() const { return space.axes[row_axis]; }
  const Space::Axis& column() const { return space.axes[column_axis]; }

  /// The number of tiles along the reduced axes, or along the others.
  int64_t tiles(bool reduced) const;

  /// The number of kept tiles in a block, which follow each other. Without stages, 1.
  int64_t block_tiles() const;

  Space space;
  int row_axis;
  int column_axis;
  int64_t rows;
  int64_t columns;
  bool has_whole_rows = false;     // Whether every tile spans the column axis.
  bool has_whole_columns = false;  // And the row axis.

  std::vector<Loop> kept_loops;  // Outermost first.
  std::vector<Loop> reduced_loops;

  std::vector<int> block_axes;  // Those that a block spans whole.
  std::vector<Stage> stages;
  int64_t staged_bytes = 0;
};

}  // namespace onnxfuse::backend::cpu
