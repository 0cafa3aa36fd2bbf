#pragma once

#include "compiler/attention/programs.h"

namespace onnxfuse::compiler {

/// For each cell of the scores, bounds on a value there. False is less than true. A NaN says
/// nothing, and makes every comparison that follows from it uncertain.
struct Interval {
  ir::Value low;
  ir::Value high;
};

/// Interval arithmetic over the cells. Positions need no memory, and data is summarised by a
/// reduction.
class CellBounds {
 public:
  explicit CellBounds(ScoreVariation& variation) : variation_(variation) {}

  /// Every bool has bounds.
  std::optional<Interval> of(ir::Value x);

  /// The least or the greatest element of each cell.
  ir::Value extreme(ir::Reducer reducer, ir::Value x);

 private:
  std::optional<Interval> derive(ir::Value x);
  std::optional<Interval> of_map(ir::Value x);

  double magnitude_of(ir::Value x, int depth);

  ScoreVariation& variation_;
  std::map<const ir::Node*, double> magnitudes_;
  std::map<const ir::Node*, std::optional<Interval>> known_;
};

/// How many cells cover that many queries or keys.
inline ir::Dim count_cells(ir::Dim size) { return divide_up(size, ir::Attention::kCellSize); }

}  // namespace onnxfuse::compiler
