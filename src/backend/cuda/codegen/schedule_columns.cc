// The schedule of reductions across the axis that is contiguous.
#include "backend/cuda/codegen/scheduler.h"

namespace onnxfuse::backend::cuda {
namespace {

// Overlapping patches store their results one by one, which only columns this long repay.
constexpr int64_t kLeastOverlappedRows = 12;

// With columns enough for the whole chip, a thread does this many rounds of loads before another
// shares its column, for sharing costs a trip through shared memory.
constexpr int kUnsharedRounds = 8;

// A block spans a whole stretch of up to this many patches, so that it reads one run of memory. Of
// a longer one it spans about a warp's worth.
constexpr int64_t kMostWholeStretch = 64;
constexpr int kWarpLanes = 32;

// A column's loads are far apart, so they want more in flight than a row's: this many of narrow
// patches, and half as many of wider ones, whose accumulators take the registers.
constexpr int kColumnLoads = 8;
constexpr int kWidestNarrowPatch = 4;

// Stretches of up to this size lie so far apart, from one kept position to the next, that a warp
// would take each from a cache line of its own.
constexpr int64_t kMostNarrowStretchBytes = 32;
constexpr int64_t kRowsForEachLane = 8;
constexpr int kMostNeighbourLanes = 16;

}  // namespace

// For many small matrices of narrow rows: neighbouring threads take neighbouring rows.
bool Scheduler::share_narrow_columns() {
  const Stretch inner = walk(traffic_.lead, kept_)[0];
  const int lanes =
      std::min(power_at_least(planned(swept_) / kRowsForEachLane), kMostNeighbourLanes);
  const int64_t threads = planned(kept_) / kept_.width * lanes;
  if (!inner.is_static || inner.extent * traffic_.element_bytes > kMostNarrowStretchBytes ||
      walk(traffic_.lead, swept_)[0].stride != inner.extent || passes_.count() > 1 || lanes == 1 ||
      threads < int64_t{gpu_.multiprocessors} * gpu_.threads_per_multiprocessor)
    return false;
  schedule_.kept_is_fastest = false;
  swept_.lanes = lanes;
  kept_.lanes = kThreads / lanes;
  set_row_unroll(planned(swept_), std::min(loads_in_flight(kept_.width), kColumnLoads));
  return true;
}

void Scheduler::shape_columns() {
  if (shape_tiny(traffic_.lead, kept_, swept_)) {
    schedule_.unroll = loads_in_flight(kept_.width * swept_.width);
    return;
  }
  schedule_.kept_is_fastest = true;
  kept_.width = std::min(packable(traffic_.lead, kept_), widest_kept());
  const int64_t rows = planned(swept_);
  // A column that keeps a position too takes twice the registers.
  const bool stays_narrow = has_positions() && traffic_.element_bytes > 1;
  if (rows >= kLeastOverlappedRows)
    overlap(kept_, std::min(widest_kept(), stays_narrow ? kWidestNarrowPatch : kWordBytes));
  // Where the positions outweigh the elements, a thread's should lie within one sector.
  if (has_positions() && rows < kLeastOverlappedRows)
    kept_.width = std::min(kept_.width, kWidestNarrowPatch);
  if (share_narrow_columns()) return;
  const int loads = loads_in_flight(kept_.width);
  const Stretch inner = walk(traffic_.lead, kept_)[0];
  const int64_t across = inner.is_static ? ceil_div(inner.extent, kept_.width) : kThreads;

  // Threads share a column only as far as it is long, or there are too few columns without them.
  const int64_t columns = ceil_div(planned(kept_), kept_.width);
  const bool has_plenty =
      columns >= int64_t{gpu_.multiprocessors} * gpu_.threads_per_multiprocessor;
  const int most_resident = std::max(kMostResident / kept_.width, 1);
  const int each = passes_.count() > 1 ? most_resident
                   : has_plenty        ? kUnsharedRounds * loads
                                       : loads;
  const auto least_across =
      static_cast<int>(across <= kMostWholeStretch ? across
                       : across == columns         ? ceil_div(across, ceil_div(across, kWarpLanes))
                                                   : kWarpLanes);
  swept_.lanes = std::min(power_at_least(ceil_div(rows, each)), kThreads / least_across);
  kept_.lanes = kThreads / swept_.lanes;
  if (swept_.lanes == kThreads / least_across) kept_.lanes = least_across;

  const int64_t share = ceil_div(rows, swept_.lanes);
  const int unrolled =
      std::max(loads, kept_.width <= kWidestNarrowPatch ? kColumnLoads : kColumnLoads / 2);
  schedule_.is_resident = passes_.count() > 1 && size(swept_) > 0 && share <= most_resident;
  schedule_.unroll =
      static_cast<int>(schedule_.is_resident ? share : ceil_div(share, ceil_div(share, unrolled)));
  if (swept_.lanes == 1) repeat_kept(loads);
}

}  // namespace onnxfuse::backend::cuda
