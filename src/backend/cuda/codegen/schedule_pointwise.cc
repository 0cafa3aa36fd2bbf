// The schedules of kernels without reductions.
#include "backend/cuda/codegen/scheduler.h"

namespace onnxfuse::backend::cuda {
namespace {

// Unrolling further only adds to the time that NVRTC takes.
constexpr int kMostFlatUnroll = 8;

// A transposing thread holds the square of this many elements, and a larger one would spill.
constexpr int kMostPatchSide = 8;

// Enough threads along the swept side to take whole cache lines; the rest lengthen the kept runs.
constexpr int kMostTransposingLanes = 16;

// What a square warp needs along the swept side.
constexpr int kSquareWarpLanes = 8;

// A thread that cannot move whole words takes this many elements, to have enough in flight.
constexpr int kUnpackedElements = 4;

// DRAM likes the long runs of a large block. That needs a patch of some size, and the largest block
// needs a patch that leaves room in 64 registers, and a side that fills it.
constexpr int kLeastLargeBlockPatch = 16;
constexpr int kMostLargestBlockBytes = 128;
constexpr int64_t kLeastLargestBlockSide = 1024;

// A staged tile has a warp's width of kept lanes, and this many elements for each thread.
constexpr int kStagedKeptLanes = 32;
constexpr int kStagedElements = 16;
constexpr int kMostStagedRounds = 4;
constexpr int64_t kMostShortSide = 512;
constexpr int64_t kMostStagedBytes = 40 << 10;

// A larger operand would be gone from the L2 cache by the time that a broadcast comes back to it.
constexpr int64_t kMostCachedBytes = 4 << 20;
constexpr int64_t kMostInterleavedSlices = 1024;

}  // namespace

void Scheduler::interleave_broadcasts() {
  for (const Instruction& x : kernel_.code) {
    if (x.kind != Instruction::Kind::Load) continue;
    auto bytes = static_cast<int64_t>(size_of(kernel_.accesses[x.access].type));
    for (int leading = length(swept_.axes); leading > schedule_.interleaved_axes; --leading) {
      const Space::Axis& axis = space_.axes[swept_.axes[leading - 1]];
      if (axis.strides[x.access] != 0) {
        bytes *= axis.extent;
      } else if (bytes > kMostCachedBytes &&
                 size({{swept_.axes.begin(), swept_.axes.begin() + leading}}) <=
                     kMostInterleavedSlices) {
        schedule_.interleaved_axes = leading;
      }
    }
  }
}

void Scheduler::shape_flat() {
  const std::vector<Stretch> along = walk(traffic_.lead, swept_);
  const bool is_contiguous = along.size() == 1 && along[0].stride == 1;
  // Strided or gathered loads are coalesced only if neighbouring threads take neighbouring
  // elements.
  const bool packs = std::ranges::none_of(traffic_.heavy, [&](int access) {
    const Stretch inner = walk(access, swept_)[0];
    return std::abs(inner.stride) > 1 ||
           (inner.stride == 1 && packable(access, swept_) == 1 && walk(access, swept_).size() > 1);
  });
  swept_.width = !packs ? 1 : is_contiguous ? traffic_.vector : packable(traffic_.lead, swept_);
  swept_.is_ragged = is_contiguous && along[0].static_factor % swept_.width != 0;
  swept_.lanes = kFewThreads;
  // If the step before has found the extremes, the last of what it wrote is still in the L2 cache.
  schedule_.goes_backwards = std::ranges::any_of(kernel_.axes, &Kernel::Axis::is_reduced);
  if (!schedule_.goes_backwards) interleave_broadcasts();
  // Stores are in flight too, unless they are narrower than the loads.
  const auto stored_bytes = static_cast<int>(size_of(kernel_.accesses[traffic_.lead].type));
  const bool waits_for_loads = stored_bytes < traffic_.element_bytes && !schedule_.goes_backwards;
  const int in_flight = waits_for_loads ? kBytesInFlight : kBytesInFlight / 2;
  const int wanted =
      std::clamp(in_flight / (swept_.width * traffic_.loaded_bytes), 1, kMostFlatUnroll);
  const int64_t waves =
      planned(swept_) / swept_.width / gpu_.multiprocessors / gpu_.threads_per_multiprocessor;
  schedule_.unroll = is_large() ? wanted : std::min(wanted, power_at_most(waves));
}

// Adds the axes that continue the swept side in memory, while it is short and the lead can spare
// them.
void Scheduler::lengthen_swept(int crossing) {
  while (planned(swept_) < kStagedKeptLanes) {
    const Space::Axis& outermost = space_.axes[swept_.axes.front()];
    const auto next = std::ranges::find_if(kept_.axes, [&](int axis) {
      return space_.axes[axis].strides[crossing] == outermost.strides[crossing] * outermost.extent;
    });
    if (next == kept_.axes.end() || planned({{next + 1, kept_.axes.end()}}) < kStagedKeptLanes)
      return;
    swept_.axes.insert(swept_.axes.begin(), *next);
    kept_.axes.erase(next);
  }
}

// With narrow patches, a warp's loads each touch many lines. The short runs of stores that patches
// of wide elements give must be whole sectors.
bool Scheduler::has_good_patches(int crossing) const {
  constexpr int kSectorBytes = 32;
  const int bytes = traffic_.element_bytes;
  const int least = bytes == 1 || bytes == 8 ? 2 : 4;
  const Stretch inner = walk(traffic_.lead, kept_)[0];
  const bool splits_sectors =
      bytes == 4 && inner.is_static && inner.extent * bytes % kSectorBytes != 0;
  return packable(traffic_.lead, kept_) >= least && packable(crossing, swept_) >= least &&
         !splits_sectors;
}

bool Scheduler::stage_transposition(int crossing) {
  int elements = kStagedElements / std::max(traffic_.element_bytes / 4, 1);
  std::vector<int> staged;
  for (const Instruction& x : kernel_.code) {
    if (x.kind == Instruction::Kind::Load && std::ranges::count(x.operands, kNone) == 3 &&
        contains(traffic_.heavy, x.access) &&
        space_.innermost(x.access) == space_.innermost(crossing))
      intern(staged, x.access);
  }
  const int64_t bytes = int64_t{length(staged)} * kThreads * elements * traffic_.element_bytes;
  const Stretch inner = walk(traffic_.lead, kept_)[0];
  const bool has_short_runs = inner.is_static && inner.extent < kStagedKeptLanes / 2;
  if (!contains(staged, crossing) || bytes > kMostStagedBytes || has_short_runs) return false;
  lengthen_swept(crossing);
  schedule_.staged = std::move(staged);
  kept_.lanes = kStagedKeptLanes;
  swept_.lanes = kThreads / kept_.lanes;
  // As even a share of the swept side in each tile as its size allows.
  const int64_t rounds = ceil_div(planned(swept_), swept_.lanes);
  schedule_.unroll = static_cast<int>(ceil_div(rounds, ceil_div(rounds, kMostStagedRounds)));
  // A longer tile takes a short side whole, or a cache line of narrow elements.
  const bool gains = rounds <= 2 * kMostStagedRounds || traffic_.element_bytes < 4;
  if (is_large() && rounds > kMostStagedRounds && gains && 2 * bytes <= kMostStagedBytes) {
    schedule_.unroll = static_cast<int>(ceil_div(rounds, ceil_div(rounds, 2 * kMostStagedRounds)));
    elements *= 2;
  }
  // Each piece of a short run brings some of the next with it, which should not have to wait.
  schedule_.has_few_parts = planned(swept_) <= kMostShortSide;
  if (is_large() && is_light()) schedule_.occupancy = kOccupyingThreads / kThreads;
  kept_.width = std::min(power_at_most(elements / schedule_.unroll), kMostPatchSide);
  kept_.is_interleaved = true;
  return true;
}

int Scheduler::transposing_threads() const {
  const int patch = kept_.width * swept_.width;
  if (patch < kLeastLargeBlockPatch || !is_large()) return kThreads;
  const bool is_light =
      traffic_.element_bytes == 4 && patch * traffic_.loaded_bytes <= kMostLargestBlockBytes;
  return is_light && planned(kept_) >= kLeastLargestBlockSide ? 4 * kThreads : 2 * kThreads;
}

void Scheduler::shape_transposition(int crossing) {
  schedule_.kept_is_fastest = true;
  if (shape_tiny(crossing, swept_, kept_)) return;
  if (shape_tiny(traffic_.lead, kept_, swept_)) return;
  if (!has_good_patches(crossing) && stage_transposition(crossing)) return;
  kept_.width = std::min(packable(traffic_.lead, kept_), kMostPatchSide);
  swept_.width = std::min(packable(crossing, swept_), kMostPatchSide);
  swept_.lanes = std::min(power_at_least(planned(swept_) / swept_.width), kMostTransposingLanes);
  kept_.lanes = transposing_threads() / swept_.lanes;
  schedule_.has_square_warps = kept_.width == traffic_.vector && swept_.lanes >= kSquareWarpLanes;
  if (swept_.width == 1) {
    schedule_.unroll = static_cast<int>(
        std::min<int64_t>(kUnpackedElements, ceil_div(planned(swept_), swept_.lanes)));
  }
  if (kept_.width == 1) {
    kept_.width = kUnpackedElements;
    kept_.is_interleaved = true;
  }
}

}  // namespace onnxfuse::backend::cuda
