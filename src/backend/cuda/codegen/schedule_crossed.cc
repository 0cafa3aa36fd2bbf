// The schedule of short reductions whose results lie in another order than their elements.
#include "backend/cuda/codegen/scheduler.h"

namespace onnxfuse::backend::cuda {
namespace {

// A tile's results are stored in runs of this length, of which the part-written sectors at either
// end are then a small share.
constexpr int kStoredRunBytes = 256;

// Its elements are loaded in runs of so many columns, or else so many bytes of rows.
constexpr int kLeastTileColumns = 16;
constexpr int kLeastTileRowBytes = 256;

// DRAM likes longer runs still, which neighbouring blocks make if the lead's stay this long.
constexpr int64_t kLongRun = 1024;

// A row of up to a sector is one thread's. A longer one is shared, so that loads take whole lines.
constexpr int kMostOwnRowBytes = 32;
constexpr int kMostRowLanes = 8;

constexpr int kMostLoadedBytes = 128;
constexpr int kMostSwathTiles = 4;

}  // namespace

int Scheduler::find_crossing_store() const {
  if (!is_large() || passes_.count() > 1 || traffic_.stores.size() != 1 || kept_.axes.empty() ||
      !is_static(swept_) || size(swept_) == 0 || size(swept_) > kLongestCrossedReduction)
    return kNone;
  const int store = traffic_.stores[0];
  const auto code = std::ranges::find(kernel_.code, store, &Instruction::access);
  const bool is_plain = !passes_.sweeps[code - kernel_.code.begin()] &&
                        code->further_offset() == kNone && code->condition() == kNone;
  const int inner = space_.innermost(store);
  return is_plain && inner >= 0 && inner != kept_.axes.back() ? store : kNone;
}

// Moves the axes along which the store is contiguous to the front, until they make a long run.
Side Scheduler::take_stored_axes(int store, int64_t wanted) {
  Side down;
  for (int64_t stride = 1; planned(down) < kLongRun || down.axes.empty();) {
    const auto next = std::ranges::find(kept_.axes, stride,
                                        [&](int axis) { return space_.axes[axis].strides[store]; });
    if (next == kept_.axes.end() || next + 1 == kept_.axes.end()) break;
    const bool cuts_lead = std::abs(space_.axes[*next].strides[traffic_.lead]) < kLongRun;
    if (cuts_lead && planned(down) >= wanted) break;
    stride *= space_.axes[*next].extent;
    down.axes.insert(down.axes.begin(), *next);
    kept_.axes.erase(next);
  }
  return down;
}

bool Scheduler::shape_crossed() {
  const int store = find_crossing_store();
  if (store == kNone) return false;
  const bool has_columns = contains(kept_.axes, space_.innermost(traffic_.lead));
  const auto stored_bytes = static_cast<int>(size_of(kernel_.accesses[store].type));
  const int run = kStoredRunBytes / std::max(stored_bytes, 4);
  const Side down = take_stored_axes(store, run);
  if (down.axes.empty()) return false;
  const int64_t across = planned(kept_);
  kept_.axes = concatenated(down.axes, kept_.axes);

  schedule_.kept_is_fastest = has_columns;
  if (has_columns) {
    kept_.width = stored_bytes > 4 ? 2 : 8;
    kept_.is_interleaved = packable(traffic_.lead, kept_) < kept_.width;
  } else {
    swept_.width = packable(traffic_.lead, swept_);
    if (size(swept_) * traffic_.element_bytes > kMostOwnRowBytes)
      swept_.lanes = std::min(power_at_most(size(swept_) / swept_.width), kMostRowLanes);
    kept_.width = swept_.lanes > 1 && traffic_.element_bytes >= 4 ? 2 : 4;
    kept_.is_interleaved = true;
  }
  kept_.lanes = kThreads / swept_.lanes;
  const int64_t each = ceil_div(size(swept_), swept_.lanes * swept_.width);
  const int most = std::max(
      kMostLoadedBytes / std::max(traffic_.element_bytes, 4) / kept_.width / swept_.width, 1);
  schedule_.unroll = static_cast<int>(ceil_div(each, ceil_div(each, most)));

  const int area = kept_.lanes * kept_.width;
  const int wanted_width =
      has_columns ? kLeastTileColumns
                  : power_at_most(kLeastTileRowBytes / (size(swept_) * traffic_.element_bytes));
  const int least_width = std::min(wanted_width, power_at_least(across));
  const int height = std::min({std::max(run, area / power_at_least(across)),
                               power_at_least(planned(down)), area / least_width});
  schedule_.tile = {
      .axes_down = length(down.axes),
      .height = height,
      .width = area / height,
      .swath = std::min(power_at_most(ceil_div(across, area / height)), kMostSwathTiles)};
  schedule_.staged = {store};
  return true;
}

}  // namespace onnxfuse::backend::cuda
