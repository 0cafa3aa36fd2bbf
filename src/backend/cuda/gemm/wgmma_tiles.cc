// Chooses a tile by an estimate of the cycles that its busiest multiprocessor would take.
#include "backend/cuda/gemm/wgmma_tiles.h"

#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

using Team = WgmmaTile::Team;

// The tensor cores take a step for this many results in a cycle, and meanwhile this many bytes
// arrive from the L2 cache.
constexpr double kResultsPerCycle = 32;
constexpr double kBytesPerCycle = 60;

// A column of codes takes this long to expand, whatever the number of rows.
constexpr double kExpansionCycles = 6.5;

// A warpgroup finishes a result in this many instructions besides those of the epilogue.
constexpr double kStagingInstructions = 6;

// Partial sums go out to memory and come back, which takes this long besides their bytes.
constexpr double kSplitCycles = 1800;

std::vector<WgmmaTile> tiles_for(const BoundProduct& at) {
  // A transposed operand comes in whole strips of each panel.
  const int64_t narrowest = at.right.is_transposed ? kStripColumns * at.panels : 64;
  const int64_t columns = at.panels * at.columns;
  // Weights that few rows read only once come from DRAM, whose latency needs many stages.
  constexpr int64_t kLeastStreamedWeights = 4 << 20;
  if (at.conv == nullptr && !at.is_coded() && at.rows <= 64 &&
      columns * at.depth >= kLeastStreamedWeights)
    return {{64, narrowest, Team::Deep}};

  // Float8 takes two sets of totals, and another warpgroup must multiply while one adds them.
  if (at.is_float8()) {
    std::vector<WgmmaTile> tiles{{64, 64, Team::Alone}, {128, 128, Team::Together}};
    if (at.conv == nullptr) tiles.push_back({128, 192, Team::Together});
    return tiles;
  }

  std::vector<WgmmaTile> tiles{{64, narrowest, Team::Alone},
                               {128, columns <= narrowest ? narrowest : 128, Team::InTurns}};
  if (columns <= narrowest) return tiles;
  if (narrowest < 128) tiles.push_back({64, 128, Team::Alone});
  if (at.is_coded()) {
    tiles.push_back({256, 128, Team::Together});
  } else if (at.conv == nullptr) {
    tiles.push_back({128, 256, Team::Together});
    if (192 % narrowest == 0) tiles.push_back({128, 192, Team::Together});
  }
  return tiles;
}

double cycles_of(const BoundProduct& at, const WgmmaPlan& plan, int epilogue_cost) {
  const auto& [rows, columns, team] = plan.tile;
  const auto results = static_cast<double>(rows * columns);
  const double step =
      std::max({results / kResultsPerCycle,
                static_cast<double>((rows + columns) * kStepBytes) / kBytesPerCycle,
                at.is_coded() ? static_cast<double>(columns) * kExpansionCycles : 0});
  const double products = step * static_cast<double>(ceil_div(at.steps(), plan.splits));
  // A lone warp on each scheduler stalls for about half of its cycles, and two for a quarter.
  const double finish =
      results / 128 *
      (kStagingInstructions + static_cast<double>(epilogue_cost) / static_cast<double>(at.panels)) *
      (team == Team::Together ? 1.3 : 2);
  const auto tasks = static_cast<double>(
      ceil_div(at.count_tiles(rows, columns) * plan.splits, at.setting.gpu.multiprocessors));
  const double gathering =
      plan.splits > 1
          ? kSplitCycles + 4 * results * static_cast<double>(plan.splits + 1) / kBytesPerCycle
          : 0;
  // Where two tasks are under way, each finishes while the other multiplies.
  const bool overlaps = team == Team::Alone || team == Team::InTurns;
  const double period = overlaps ? std::max(products, (products + finish) / 2) : products + finish;
  return products + finish + (tasks - 1) * period + gathering;
}

}  // namespace

WgmmaPlan choose_wgmma_plan(const BoundProduct& at) {
  std::vector<WgmmaPlan> plans;
  for (const WgmmaTile& tile : tiles_for(at)) {
    plans.push_back({tile});
    // Splitting is for filling the chip, so there is always a ticket for each warp.
    const int64_t most = at.setting.gpu.multiprocessors / at.count_tiles(tile.rows, tile.columns);
    for (int64_t splits = 2; tile.may_split() && splits <= std::min(most, at.steps()); ++splits)
      plans.push_back({tile, splits});
  }
  const int epilogue_cost = at.staged_epilogue().cost();
  return std::ranges::min(
      plans, {}, [&](const WgmmaPlan& plan) { return cycles_of(at, plan, epilogue_cost); });
}

}  // namespace onnxfuse::backend::cuda
