// The schedules of reductions along the axis that is contiguous.
#include "backend/cuda/codegen/scheduler.h"

namespace onnxfuse::backend::cuda {
namespace {

// A misaligned row of this many words repays the branches that peel its ends.
constexpr int kLeastPeeledWords = 24;

// A small problem is bound by latency, so it takes many threads with this many loads each.
constexpr int kSmallProblemLoads = 2;

// With fewer loads in each thread, the barriers between the passes over a held row would show.
constexpr int kLeastHeldLoads = 3;

// The threads that take a cache line together, and those that take a sector, which is enough where
// overlapping patches bring the neighbouring rows' lines anyway.
constexpr int kLineLanes = 8;
constexpr int kSectorLanes = 2;

// The most that is portable.
constexpr int kLargestCluster = 8;

// The registers that `kOccupyingThreads` leave hold one row of values, but no more streams than
// these.
constexpr size_t kMostOccupyingStreams = 3;

constexpr int kRegisterBytes = 4;

}  // namespace

void Scheduler::shape_rows() {
  const int vector = traffic_.vector;
  if (shape_tiny(traffic_.lead, swept_, kept_)) {
    schedule_.is_resident = true;
    return;
  }
  swept_.width = packable(traffic_.lead, swept_);
  if (passes_.count() > 1 && size(swept_) > 0 && hold_rows()) return;

  const std::vector<Stretch> along = walk(traffic_.lead, swept_);
  if (swept_.width < vector && along.size() == 1 && along[0].stride == 1 &&
      planned(swept_) >= int64_t{kLeastPeeledWords} * vector) {
    swept_.width = vector;
    swept_.is_ragged = true;
    if (!kept_.axes.empty()) schedule_.peeled = traffic_.lead;
  }
  overlap(swept_, vector);
  const int loads = loads_in_flight(swept_.width);
  const int64_t patches = ceil_div(planned(swept_), swept_.width);
  set_row_lanes(std::min(power_at_least(ceil_div(patches, is_large() ? loads : kSmallProblemLoads)),
                         kThreads),
                patches);
  int64_t slots = set_row_unroll(patches, loads);
  // Bytes are bound by arithmetic, of which a lane past the end of its row does as much as any.
  const bool minds_idle_lanes = is_large() && swept_.overlapped != 0 && traffic_.element_bytes == 1;
  while (minds_idle_lanes && swept_.lanes > kSectorLanes && 4 * slots > 5 * patches) {
    set_row_lanes(swept_.lanes / 2, patches);
    slots = set_row_unroll(patches, loads);
  }
  if (schedule_.peeled < 0) repeat_kept(loads);
}

// As even a share of the row in each round as the loads allow. Gives the patches that all rounds
// have room for.
int64_t Scheduler::set_row_unroll(int64_t patches, int loads) {
  const int64_t each = ceil_div(patches, swept_.lanes);
  const int64_t rounds = ceil_div(each, loads);
  schedule_.unroll = static_cast<int>(ceil_div(each, rounds));
  return rounds * schedule_.unroll * swept_.lanes;
}

void Scheduler::set_row_lanes(int lanes, int64_t patches) {
  const int least = swept_.overlapped != 0 ? kSectorLanes : kLineLanes;
  swept_.lanes = std::max(lanes, std::min(least, power_at_most(patches)));
  kept_.lanes =
      std::max((is_large() && passes_.count() == 1 ? kThreads : kFewThreads) / swept_.lanes, 1);
}

// Keeps each row in the registers of a block or a cluster, unless it is too long for that.
bool Scheduler::hold_rows() {
  const int64_t patches = ceil_div(planned(swept_), swept_.width);
  const int registers_each = std::max(traffic_.element_bytes / kRegisterBytes, 1);
  const int most = std::max(kMostResident / registers_each / swept_.width, 1);
  const int wanted = std::min(
      is_large() ? std::max(loads_in_flight(swept_.width), kLeastHeldLoads) : kSmallProblemLoads,
      most);
  int lanes = power_at_least(ceil_div(patches, wanted));
  if (lanes > kThreads) lanes = std::max(power_at_least(ceil_div(patches, most)), kThreads);
  // The largest block has a multiprocessor to itself, so a cluster of smaller ones is better.
  const int largest_block = 4 * kThreads;
  if (lanes > (gpu_.has_clusters() ? largest_block / 2 : largest_block)) {
    if (lanes > kLargestCluster * largest_block || !gpu_.has_clusters()) return false;
    schedule_.cluster = std::min(lanes / kThreads, kLargestCluster);
    lanes /= schedule_.cluster;
  }
  set_row_lanes(lanes, patches);
  schedule_.unroll = static_cast<int>(ceil_div(patches, int64_t{swept_.lanes} * schedule_.cluster));
  schedule_.is_resident = true;
  if (schedule_.cluster == 1) repeat_kept(wanted);
  if (registers_each == 1 && traffic_.heavy.size() <= kMostOccupyingStreams)
    schedule_.occupancy = std::max(kOccupyingThreads / schedule_.threads(), 1);
  return true;
}

}  // namespace onnxfuse::backend::cuda
