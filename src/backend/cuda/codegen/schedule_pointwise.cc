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

}  // namespace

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
  // Stores are in flight too, unless they are narrower than the loads.
  const auto stored_bytes = static_cast<int>(size_of(kernel_.accesses[traffic_.lead].type));
  const int in_flight = stored_bytes < traffic_.element_bytes ? kBytesInFlight : kBytesInFlight / 2;
  schedule_.unroll = is_large() ? std::clamp(in_flight / (swept_.width * traffic_.loaded_bytes), 1,
                                             kMostFlatUnroll)
                                : 1;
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
