// The choice of a family, and of how blocks share a sweep.
#include "backend/cuda/codegen/schedule.h"

#include "backend/cuda/codegen/scheduler.h"
#include "backend/cuda/runtime/prelude/abi.cuh"
#include "core/fail.h"

namespace onnxfuse::backend::cuda {
namespace {

using Sharing = Schedule::Sharing;

// A sweep of fewer rounds ends sooner than partials could be written and combined.
constexpr int64_t kLeastSplitRounds = 4;

}  // namespace

Scheduled Scheduler::run() && {
  const int crossing = kernel_.has_reduction() ? kNone : traffic_.crossing;
  assign_axes(crossing);
  if (crossing != kNone) {
    shape_transposition(crossing);
  } else if (!kernel_.has_reduction()) {
    shape_flat();
  } else if (shape_crossed()) {
    return {std::move(schedule_), 1};
  } else if (contains(kept_.axes, space_.innermost(traffic_.lead))) {
    shape_columns();
  } else {
    shape_rows();
  }
  if (kernel_.has_reduction() && passes_.count() == 1) bound_registers();
  const int64_t parts = share_sweep();
  return {std::move(schedule_), parts};
}

void Scheduler::assign_axes(int crossing) {
  for (int axis = 0; axis < length(space_.axes); ++axis) {
    const bool is_swept = kernel_.has_reduction()
                              ? space_.axes[axis].is_reduced
                              : crossing == kNone || axis == space_.innermost(crossing);
    (is_swept ? swept_ : kept_).axes.push_back(axis);
  }
  const auto in_memory_order = [&](std::vector<int>& axes) {
    std::ranges::stable_sort(axes, std::greater{}, [&](int axis) {
      const int64_t stride = std::abs(space_.axes[axis].strides[traffic_.lead]);
      return stride == 0 ? INT64_MAX : stride;
    });
  };
  in_memory_order(kept_.axes);
  if (!has_positions()) in_memory_order(swept_.axes);
}

// A known number of blocks then fills a multiprocessor, so that a split leaves no part-empty wave.
void Scheduler::bound_registers() {
  if (!is_large() || !is_light()) return;
  // Summing overlapped columns takes more registers than that leaves.
  const bool is_hungry =
      kept_.overlapped != 0 && kept_.width * traffic_.element_bytes == kWordBytes;
  schedule_.occupancy = (is_hungry ? kOccupyingThreads * 3 / 4 : kOccupyingThreads) / kThreads;
}

int64_t Scheduler::share_sweep() {
  const int64_t round = int64_t{swept_.lanes} * swept_.width * schedule_.unroll;
  const int64_t rounds = std::max<int64_t>(ceil_div(size(swept_), round), 1);
  if (schedule_.cluster > 1) schedule_.sharing = Sharing::Cluster;
  if (schedule_.is_resident) return schedule_.cluster;
  if (!kernel_.has_reduction()) {
    schedule_.sharing = Sharing::Independent;
    return rounds;
  }
  // One wave of blocks fills the chip; more would only add to the partials.
  const int64_t blocks = ceil_div(size(kept_), int64_t{kept_.lanes} * kept_.width);
  const int resident = schedule_.occupancy > 0
                           ? schedule_.occupancy
                           : gpu_.threads_per_multiprocessor / schedule_.threads();
  const int64_t wave = int64_t{gpu_.multiprocessors} * resident;
  const int64_t parts = std::min({wave / blocks, rounds, kMostTickets / blocks - kMostMergeLevels});
  if (parts < 2 || rounds < kLeastSplitRounds) return 1;
  schedule_.sharing = Sharing::Split;
  return ceil_div(rounds, ceil_div(rounds, parts));
}

Scheduled choose_schedule(const Kernel& kernel, const Space& space, const GpuTraits& gpu) {
  return Scheduler(kernel, space, gpu).run();
}

std::string describe(const Scheduled& scheduled, bool has_reduction) {
  const auto& [schedule, parts] = scheduled;
  const std::string_view kind = !has_reduction
                                    ? (schedule.kept.axes.empty() ? "flat" : "transposing")
                                : schedule.kept_is_fastest ? "columns"
                                                           : "rows";
  std::string text = fmt::format("{}, {} x {} threads, {} x {} elements each", kind,
                                 schedule.kept.lanes, schedule.swept.lanes, schedule.kept.width,
                                 schedule.swept.width * schedule.unroll);
  if (schedule.is_resident && has_reduction) text += ", held in registers";
  if (schedule.kept.overlapped + schedule.swept.overlapped > 0) text += ", overlapping";
  if (schedule.interleaved_axes > 0) text += ", interleaved";
  if (schedule.peeled >= 0) text += ", peeled";
  if (!schedule.staged.empty()) text += ", staged";
  if (schedule.sharing == Sharing::Cluster) text += fmt::format(", clusters of {}", parts);
  if (schedule.sharing == Sharing::Split) text += fmt::format(", split in {}", parts);
  return text;
}

}  // namespace onnxfuse::backend::cuda
