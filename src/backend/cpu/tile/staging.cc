#include "backend/cpu/tile/staging.h"

#include "backend/cpu/simd/routines.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// A block should be about the size of the L1 cache, and has to stay in the L2.
constexpr int64_t kStagedBytes = 32 << 10;
constexpr int64_t kMostStagedBytes = 256 << 10;

constexpr int64_t kLeastStagedColumns = 32;
constexpr int64_t kMostStagedColumns = 1024;

// In elements. Memory is slow in shorter runs than the first, and gains little past the second.
constexpr int64_t kShortestRun = 32;
constexpr int64_t kAmpleRun = 128;

// In elements: enough to make up for starting a tile.
constexpr int64_t kAmpleTile = 1024;

int64_t width_of(const Kernel& kernel, int access) {
  return static_cast<int64_t>(size_of(kernel.accesses[access].type));
}

// The accesses that move a good part of the bytes.
std::vector<int> heavy_accesses(const Kernel& kernel, const Space& space) {
  std::vector<int> accesses = integers(0, length(kernel.accesses));
  const auto bytes = [&](int access) { return space.footprint(kernel, access); };
  std::ranges::stable_sort(accesses, std::greater(), bytes);
  const double most = bytes(accesses[0]);
  std::erase_if(accesses, [&](int access) { return bytes(access) * 8 < most; });
  return accesses;
}

// Whether every access touches just the elements that its strides name, and no heavy one does so
// twice, as a window would.
bool can_stage(const Kernel& kernel, const Space& space, const std::vector<int>& heavy) {
  const auto is_irregular = [](const Instruction& x) {
    return x.access != kNone && (x.further_offset() != kNone || x.condition() != kNone);
  };
  const auto overlaps = [&](int access) {
    for (int64_t reach = 1; const int axis : space.by_stride(access)) {
      const int64_t stride = std::abs(space.axes[axis].strides[access]);
      if (stride < reach) return true;
      reach += stride * (space.axes[axis].extent - 1);
    }
    return false;
  };
  return space.size(false) * space.size(true) > 0 &&
         std::ranges::none_of(kernel.code, is_irregular) && std::ranges::none_of(heavy, overlaps);
}

// Whether fewer than `least` elements lie together in a tile. Rows that routines take as they lie
// may be half as long, for staging them would add a transposition where there was none.
bool has_short_runs(const Tiling& tiling, int access, int64_t least) {
  const int64_t down = tiling.row().strides[access];
  const int64_t across = tiling.column().strides[access];
  if (across == 0) return false;
  if (across == 1) return tiling.columns * (down == tiling.columns ? tiling.rows : 1) < least / 2;
  return down != 1 || tiling.rows * (across == tiling.rows ? tiling.columns : 1) < least;
}

// Whether its tiles are too small, or their runs or reduced rows too short. A search or a further
// pass does more for each row, so that even a longer one costs less to transpose than to finish.
bool is_cramped(const Kernel& kernel, const Tiling& tiling, const std::vector<int>& heavy) {
  constexpr int64_t kSmallTileBytes = 1536;
  constexpr int64_t kLongRow = 64;
  const bool searches = std::ranges::any_of(kernel.code, [](const Instruction& x) {
    return x.kind == Instruction::Kind::Reduce && is_arg(x.reducer);
  });
  const int64_t short_row = searches || compiler::ReductionPasses(kernel).count() > 1 ? 112 : 32;
  const int64_t row_bytes = tiling.columns * width_of(kernel, heavy[0]);
  const bool reduces_only_across_tiles =
      tiling.space.size(true) > 1 && !tiling.row().is_reduced && !tiling.column().is_reduced;
  const int64_t shortest_run = reduces_only_across_tiles ? kAmpleRun : kShortestRun;
  return (tiling.column().is_reduced && row_bytes < short_row && tiling.columns < kLongRow) ||
         (tiling.rows == tiling.row().extent && tiling.columns < kAmpleRun &&
          tiling.rows * row_bytes < kSmallTileBytes) ||
         std::ranges::any_of(heavy, [&](int x) { return has_short_runs(tiling, x, shortest_run); });
}

/// Makes the tiling whose columns lie along one axis.
class Turner {
 public:
  Turner(const Kernel& kernel, const Space& space, const std::vector<int>& heavy, int column)
      : kernel_(kernel), space_(space), heavy_(heavy), tiling_{space, kNone, column} {
    for (int access = 0; access < length(kernel.accesses); ++access) {
      const int64_t stride = space.axes[column].strides[access];
      if (kernel.accesses[access].buffer != Access::kNoBuffer && stride != 0 && stride != 1)
        staged_.push_back(access);
    }
  }

  /// Nothing if there is nothing to stage, or too much.
  std::optional<Tiling> turn() && {
    if (staged_.empty()) return std::nullopt;
    choose_block();
    if (columns_within(kMostStagedBytes) == 0) return std::nullopt;
    choose_columns();
    for (const int access : staged_) add_stage(access);
    return std::move(tiling_);
  }

 private:
  int64_t extent(int axis) const { return space_.axes[axis].extent; }
  int64_t extent_in_block(int axis) const {
    return axis == tiling_.row_axis ? tiling_.rows : extent(axis);
  }

  // The reduced axes, and those along which what is staged lies together. Where nothing is reduced,
  // one of them may be too long to take whole, and then has the rows.
  void choose_block() {
    std::vector<int>& block = tiling_.block_axes;
    for (int axis = 0; axis < length(space_.axes); ++axis) {
      if (space_.axes[axis].is_reduced) block.push_back(axis);
    }
    for (const int access : heavy_) {
      if (!contains(staged_, access)) continue;
      for (int64_t run = 1; const int axis : space_.by_stride(access)) {
        if (axis == tiling_.column_axis || axis == tiling_.row_axis || run >= kShortestRun) break;
        if (run * extent(axis) > 2 * kAmpleRun && space_.size(true) == 1 &&
            tiling_.row_axis == kNone && !contains(block, axis)) {
          tiling_.row_axis = axis;
          tiling_.rows = ceil_div(kAmpleRun, run);
          break;
        }
        intern(block, axis);
        run *= extent(axis);
      }
    }
    if (tiling_.row_axis != kNone) return;
    // Reduced rows are summed in registers.
    tiling_.row_axis = std::ranges::max(block, {}, [&](int axis) {
      return std::pair(space_.axes[axis].is_reduced && extent(axis) > 1, extent(axis));
    });
    tiling_.rows = extent(tiling_.row_axis);
  }

  // Innermost first. Rows that are not whole come last, so that fewer of them are a prefix.
  std::vector<int> axes_of_copy(int access) const {
    std::vector<int> axes = space_.by_stride(access);
    const bool moves_down = contains(axes, tiling_.row_axis);
    std::erase_if(axes, [&](int axis) { return !contains(tiling_.block_axes, axis); });
    if (moves_down) intern(axes, tiling_.row_axis);
    return axes;
  }

  int64_t columns_within(int64_t bytes) const {
    double each = 0;
    for (const int access : staged_) {
      auto own = static_cast<double>(width_of(kernel_, access));
      for (const int axis : axes_of_copy(access)) own *= static_cast<double>(extent_in_block(axis));
      each += own;
    }
    // The rows fill registers, even if nothing that is staged has them.
    each = std::max(each, static_cast<double>(tiling_.rows));
    const auto fitting = static_cast<int64_t>(static_cast<double>(bytes) / each);
    return fitting / kLeastStagedColumns * kLeastStagedColumns;
  }

  // Even pieces. What is not staged has runs no longer than they are.
  void choose_columns() {
    const bool has_direct_rows =
        std::ranges::any_of(heavy_, [&](int access) { return !contains(staged_, access); });
    const int64_t wanted = std::max({columns_within(kStagedBytes), kAmpleTile / 2 / tiling_.rows,
                                     has_direct_rows ? 2 * kAmpleRun : kLeastStagedColumns});
    const int64_t widest = std::min({wanted, columns_within(kMostStagedBytes), kMostStagedColumns});
    const int64_t all = extent(tiling_.column_axis);
    tiling_.columns =
        std::min(all, round_up(ceil_div(all, ceil_div(all, widest)), kLeastStagedColumns));
  }

  // Gives the access the strides of its copy.
  void add_stage(int access) {
    Tiling::Stage stage{.access = access, .offset = tiling_.staged_bytes};
    for (int axis = 0; axis < length(space_.axes); ++axis) {
      const int64_t stride = std::exchange(tiling_.space.axes[axis].strides[access], 0);
      stage.strides.push_back(contains(tiling_.block_axes, axis) ? 0 : stride);
    }
    tiling_.space.axes[tiling_.column_axis].strides[access] = 1;
    for (const int axis : axes_of_copy(access)) {
      const int64_t stride = space_.axes[axis].strides[access];
      const int64_t runs = length(stage.runs);
      tiling_.space.axes[axis].strides[access] = stage.elements() * tiling_.columns;
      if (runs == 1 && stride == stage.length) {
        stage.length *= extent_in_block(axis);
        continue;
      }
      for (int64_t i = runs; i < runs * extent_in_block(axis); ++i)
        stage.runs.push_back(stage.runs[i - runs] + stride);
    }
    const int64_t bytes = stage.elements() * tiling_.columns * width_of(kernel_, access);
    tiling_.staged_bytes += round_up(bytes, kVectorBytes) + kVectorBytes;
    tiling_.stages.push_back(std::move(stage));
  }

  const Kernel& kernel_;
  const Space& space_;
  const std::vector<int>& heavy_;
  Tiling tiling_;
  std::vector<int> staged_;
};

// Tiles that are large enough, and then the least to transpose.
std::pair<int64_t, int64_t> merit_of(const Tiling& tiling) {
  return {std::min(tiling.rows * tiling.columns, kAmpleTile / 2),
          -tiling.staged_bytes / tiling.columns};
}

}  // namespace

std::optional<Tiling> staged_tiling(const Kernel& kernel, const Tiling& plain) {
  const Space& space = plain.space;
  const auto is_long = [](const Space::Axis& axis) {
    return !axis.is_reduced && axis.extent >= kLeastStagedColumns;
  };
  if (std::ranges::none_of(space.axes, is_long)) return std::nullopt;
  const std::vector<int> heavy = heavy_accesses(kernel, space);
  if (!is_cramped(kernel, plain, heavy) || !can_stage(kernel, space, heavy)) return std::nullopt;
  std::optional<Tiling> best;
  for (int column = 0; column < length(space.axes); ++column) {
    if (!is_long(space.axes[column])) continue;
    std::optional<Tiling> turned = Turner(kernel, space, heavy, column).turn();
    if (turned && (!best || merit_of(*turned) > merit_of(*best))) best = std::move(turned);
  }
  return best;
}

}  // namespace onnxfuse::backend::cpu
