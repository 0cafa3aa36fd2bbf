#include "backend/cpu/tile/tiling.h"

#include "backend/cpu/tile/idioms.h"
#include "backend/cpu/tile/staging.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

using Kind = Instruction::Kind;

// A few registers of this size fit in the L1 cache, and each routine's call is well amortised.
constexpr int64_t kRegisterBytes = 4096;

// The tile of a reduction straight from memory, which needs no register.
constexpr int64_t kBareElements = 32768;

// That of a lone fused loop. It needs no register either, but the routines beside it have theirs.
constexpr int64_t kLoopElements = 8192;

// Rows up to this long are one tile, spilling to L2 if need be, so that no pass recomputes
// another's work.
constexpr int64_t kLongestResidentRow = 65536;

// The error of a running sum grows with its terms.
constexpr int64_t kMostSummedRows = 2048;

constexpr int64_t kTransposedSide = 128;
constexpr int64_t kTransposedBytes = 256;
constexpr int64_t kMostInterleaved = 4;
constexpr int64_t kWidthUnit = 64;
constexpr int64_t kLineElements = 16;

bool is_plain_load(const Kernel& kernel, int index) {
  const Instruction& load = kernel.code[index];
  if (load.kind != Kind::Load || std::ranges::count(load.operands, kNone) != 3) {
    return false;
  }
  const DType stored = kernel.access_of(index).type;
  return stored == load.type || is_widened_by_reductions(stored);
}

class Chooser {
 public:
  Chooser(const Kernel& kernel, Space& space, bool needs_registers)
      : kernel_(kernel),
        needs_registers_(needs_registers),
        space_(space),
        passes_(kernel),
        weights_(map_to_vector(integers(0, length(kernel.accesses)),
                               [&](int access) { return space.footprint(kernel, access); })),
        heaviest_(static_cast<int>(std::ranges::max_element(weights_) - weights_.begin())) {
    // Stand-ins, so that there is always a second axis, and one to reduce.
    for (const bool is_reduced : {false, false, true}) {
      space.axes.push_back({1, is_reduced, Shape(kernel.accesses.size())});
    }
  }

  Tiling choose() && {
    const bool is_turned = is_cramped(column_axis());
    const int column = is_turned ? longest_kept_axis() : column_axis();
    const int crossing = is_turned ? kNone : transposed_axis(column).value_or(kNone);
    const int row = crossing != kNone && may_pair(crossing, column) ? crossing : row_axis(column);
    const auto [rows, columns] = tile_size(row, column, row == crossing);
    return {std::move(space_), row, column, rows, columns};
  }

 private:
  int64_t extent(int axis) const { return space_.axes[axis].extent; }

  // The bytes that are contiguous along an axis. Stores count double: they read their lines too.
  double contiguity(int axis) const {
    double bytes = 0;
    for (const Instruction& instruction : kernel_.code) {
      if (instruction.access == kNone || extent(axis) == 1) continue;
      if (std::abs(space_.axes[axis].strides[instruction.access]) != 1) continue;
      const bool is_gather = instruction.kind == Kind::Load && instruction.operands[0] != kNone;
      // A gather's own strides show little of what it reads.
      const double weight = weights_[is_gather ? heaviest_ : instruction.access];
      bytes += weight * (instruction.kind == Kind::Store ? 2 : 1);
    }
    return bytes;
  }

  int column_axis() const {
    int best = std::max(space_.innermost(heaviest_), 0);
    // A few columns would fill little of a vector. As rows, they are interleaved on their way out.
    const auto merit = [&](int axis) {
      const bool is_narrow = (passes_.count() == 0 || space_.axes[axis].is_reduced) &&
                             extent(axis) <= kMostInterleaved;
      return contiguity(axis) / (is_narrow ? 16 : 1);
    };
    for (int axis = 0; axis < length(space_.axes); ++axis) {
      if (merit(axis) > merit(best)) best = axis;
    }
    return best;
  }

  // Whether a kept axis is too short for a vector, even with all the reduced rows that follow it.
  bool is_cramped(int column) const {
    if (passes_.count() == 0 || space_.axes[column].is_reduced ||
        extent(column) >= kLineElements / 2)
      return false;
    return !space_.axes[row_axis(column)].is_reduced && extent(longest_kept_axis()) >= kWidthUnit;
  }

  int longest_kept_axis() const {
    return std::ranges::max(integers(0, length(space_.axes)), {}, [&](int axis) {
      return space_.axes[axis].is_reduced ? 0 : extent(axis);
    });
  }

  // The axis along which a heavy access is contiguous while it strides across the columns.
  std::optional<int> transposed_axis(int column) const {
    for (int access = 0; access < length(weights_); ++access) {
      const int inner = space_.innermost(access);
      if (inner >= 0 && inner != column && space_.axes[column].strides[access] != 0 &&
          weights_[access] * 8 >= weights_[heaviest_]) {
        return inner;
      }
    }
    return std::nullopt;
  }

  // Its conditions add to the start of each tile, as a reduction's totals do.
  bool has_padding() const {
    return std::ranges::any_of(kernel_.code, [](const Instruction& instruction) {
      return instruction.kind == Kind::Load && instruction.condition() != kNone;
    });
  }

  bool has_arg() const {
    return std::ranges::any_of(kernel_.code, [](const Instruction& instruction) {
      return instruction.kind == Kind::Reduce && is_arg(instruction.reducer);
    });
  }

  // An arg-reduction runs along only one side of a tile.
  bool may_pair(int row, int column) const {
    return row != column &&
           !(has_arg() && space_.axes[row].is_reduced && space_.axes[column].is_reduced);
  }

  // The nearest axis in memory that makes a tile of a useful size, or else the longest.
  int row_axis(int column) const {
    constexpr int64_t kUseful = 192;
    std::vector<int> axes = integers(0, length(space_.axes));
    std::erase_if(axes, [&](int axis) { return !may_pair(axis, column); });
    std::ranges::stable_sort(axes, {}, [&](int axis) {
      const int64_t stride = std::abs(space_.axes[axis].strides[heaviest_]);
      // Across kept columns, reduced rows are summed in registers.
      const bool is_preferred =
          passes_.count() > 0 && space_.axes[axis].is_reduced && !space_.axes[column].is_reduced;
      return std::tuple(extent(axis) == 1, !is_preferred, stride == 0, stride);
    });
    const auto useful = std::ranges::find_if(
        axes, [&](int axis) { return extent(axis) * extent(column) >= kUseful; });
    return useful != axes.end()
               ? *useful
               : *std::ranges::max_element(axes, {}, [&](int a) { return extent(a); });
  }

  bool is_bare(int column) const {
    return passes_.count() == 1 && std::ranges::all_of(passes_.roots[0], [&](int root) {
             if (kernel_.code[root].kind != Kind::Reduce) return false;
             const int source = source_of(kernel_, root).instruction;
             return is_plain_load(kernel_, source) &&
                    space_.axes[column].strides[kernel_.code[source].access] == 1;
           });
  }

  std::vector<bool> varying_along(int axis) const {
    std::vector<bool> varies(kernel_.code.size());
    for (int i = 0; i < length(kernel_.code); ++i) {
      const Instruction& instruction = kernel_.code[i];
      varies[i] = instruction.access != kNone && space_.axes[axis].strides[instruction.access] != 0;
      for (const int operand : instruction.operands)
        varies[i] = varies[i] || (operand != kNone && varies[operand]);
    }
    return varies;
  }

  // Only what varies along both sides of a tile fills a register.
  int64_t register_elements(int row, int column) const {
    const bool is_one_row = extent(row) == 1 || extent(column) * 8 > kRegisterBytes;
    const std::vector<bool> across = varying_along(column);
    const std::vector<bool> down = is_one_row ? across : varying_along(row);
    size_t widest = 4;
    for (int i = 0; i < length(kernel_.code); ++i) {
      if (across[i] && down[i] && (passes_.sweeps[i] || passes_.count() == 0))
        widest = std::max(widest, size_of(kernel_.code[i].type));
    }
    return kRegisterBytes / static_cast<int64_t>(widest);
  }

  // The more that each tile costs to start, the more registers' worth it takes. Each pass over
  // short rows waits for the last to end.
  int registers_for(int column) const {
    constexpr int64_t kShortRow = 1024;
    if (passes_.count() > 1 && space_.axes[column].is_reduced && extent(column) <= kShortRow)
      return 8;
    return std::clamp(1 + passes_.count(), has_padding() ? 2 : 1, 3);
  }

  std::pair<int64_t, int64_t> tile_size(int row, int column, bool is_transposed) const {
    const bool sums_columns = space_.axes[row].is_reduced && !space_.axes[column].is_reduced;
    const bool is_folded = sums_columns && space_.axes[row].strides[heaviest_] == extent(column);
    const bool bare = is_bare(column) && (extent(column) >= kWidthUnit / 4 || is_folded);
    const int64_t in_register = register_elements(row, column);
    const int64_t budget = bare               ? kBareElements
                           : needs_registers_ ? in_register * registers_for(column)
                                              : kLoopElements;
    int64_t widest = budget;
    if (is_transposed) {
      widest = std::max(kTransposedSide, budget / std::max<int64_t>(extent(row), 1));
    } else if (space_.axes[column].is_reduced) {
      if (passes_.count() > 1 && extent(column) <= kLongestResidentRow)
        widest = kLongestResidentRow;
    } else if (sums_columns && extent(row) * kWidthUnit <= budget && extent(row) <= 32) {
      widest = std::min(budget / std::max<int64_t>(extent(row), 1), in_register);
    } else if (sums_columns) {
      // Positions cost more to merge than sums do.
      widest = budget / (has_arg() ? 32 : 8);
      // Whole rows make the tile one run of memory, which is worth a row fewer.
      if (extent(column) <= widest + widest / 8) widest = round_up(extent(column), kWidthUnit);
    } else if (bare) {
      widest = in_register;
    }
    // Even pieces, in whole vectors.
    const int64_t pieces = ceil_div(std::max<int64_t>(extent(column), 1),
                                    std::max(widest / kWidthUnit, int64_t{1}) * kWidthUnit);
    const int64_t columns = std::clamp<int64_t>(
        extent(column), 1,
        round_up(ceil_div(std::max<int64_t>(extent(column), 1), pieces), kWidthUnit));

    const int64_t element_bytes = std::min<int64_t>(size_of(kernel_.accesses[heaviest_].type), 4);
    int64_t rows =
        std::max<int64_t>(budget / columns, is_transposed ? kTransposedBytes / element_bytes : 1);
    // What a reduction leaves of a tile is a register.
    if (bare && !space_.axes[row].is_reduced) {
      rows = std::min(
          rows, std::max<int64_t>(in_register / (space_.axes[column].is_reduced ? 1 : columns), 1));
    }
    if (sums_columns) rows = std::min(rows, kMostSummedRows);
    if (extent(row) <= (is_transposed ? 2 * rows : rows + rows / 2))
      return {std::max<int64_t>(extent(row), 1), columns};
    return {rows > 16 ? rows / 16 * 16 : rows, columns};
  }

  const Kernel& kernel_;
  bool needs_registers_;
  Space& space_;
  compiler::ReductionPasses passes_;
  std::vector<double> weights_;
  int heaviest_;
};

}  // namespace

Tiling Tiling::choose(const Kernel& kernel, Space space, bool needs_registers) {
  Tiling tiling = Chooser(kernel, space, needs_registers).choose();
  if (std::optional<Tiling> staged = staged_tiling(kernel, tiling)) tiling = std::move(*staged);
  tiling.has_whole_rows = tiling.columns == tiling.column().extent;
  tiling.has_whole_columns = tiling.rows == tiling.row().extent;

  // The tile's own axes go innermost, so that one tile follows another in memory. Columns that lie
  // apart are better left in their place, for the axes within them share their lines.
  std::vector<int> order = integers(0, length(tiling.space.axes));
  if (std::ranges::any_of(tiling.column().strides,
                          [](int64_t stride) { return std::abs(stride) == 1; }) ||
      tiling.column().is_reduced) {
    std::erase(order, tiling.column_axis);
    order.push_back(tiling.column_axis);
  }
  std::ranges::stable_partition(order,
                                [&](int axis) { return !contains(tiling.block_axes, axis); });
  for (const int axis : order) {
    const auto& [extent, is_reduced, strides] = tiling.space.axes[axis];
    const int64_t step = axis == tiling.row_axis      ? tiling.rows
                         : axis == tiling.column_axis ? tiling.columns
                                                      : 1;
    if (ceil_div(extent, step) == 1) continue;
    (is_reduced ? tiling.reduced_loops : tiling.kept_loops)
        .push_back({axis, step, ceil_div(extent, step)});
  }
  return tiling;
}

int64_t Tiling::block_row_unit(const Space& space) {
  const Space::Axis& rows = space.axes.end()[-2];
  const Space::Axis& columns = space.axes.back();
  for (size_t access = 0; access < rows.strides.size(); ++access) {
    if (rows.strides[access] == 1 && columns.strides[access] > kMostInterleaved)
      return kLineElements;
  }
  return 1;
}

Tiling Tiling::for_blocks(Space space, int64_t rows, int64_t columns) {
  const int64_t unit = block_row_unit(space);
  const int64_t fitting =
      round_up(std::max<int64_t>(kRegisterBytes / 4 / columns, 2), unit > 1 ? 3 * unit : 1);
  const int axes = length(space.axes);
  return {std::move(space), axes - 2, axes - 1, std::min(rows, fitting), columns};
}

int64_t Tiling::block_tiles() const {
  int64_t count = 1;
  for (const Loop& loop : kept_loops) count *= contains(block_axes, loop.axis) ? loop.count : 1;
  return count;
}

int64_t Tiling::tiles(bool reduced) const {
  int64_t count = 1;
  for (const Loop& loop : reduced ? reduced_loops : kept_loops) count *= loop.count;
  return count;
}

}  // namespace onnxfuse::backend::cpu
