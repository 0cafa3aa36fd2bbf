// What the families of schedules share.
#include "backend/cuda/codegen/scheduler.h"

namespace onnxfuse::backend::cuda {
namespace {

// Dynamic sizes fall into classes that start here and grow by this factor. Finer classes would fit
// each size better, and compile more kernels.
constexpr int64_t kLeastPlannedSize = 64;
constexpr int64_t kPlannedSizeFactor = 4;

// Each load in flight takes a register for its address, however narrow it is.
constexpr int kMostLoadsInFlight = 16;

// Under the 48 KiB of shared memory that a block gets without asking.
constexpr int kMostPartialBytes = 40 << 10;
constexpr int kArgPartialBytes = 16;

// Loads of at least this size already reach the bandwidth, so patches need not overlap.
constexpr int kEfficientLoadBytes = 8;

// A side is taken whole by each thread only while neighbouring threads still share cache lines.
constexpr int kMostTinyBytes = 112;

// A larger patch would spill.
constexpr int kMostTinyPatch = 64;

// Each repeated position has accumulators and an address of its own.
constexpr int kMostRepeatedRows = 8;

}  // namespace

int64_t Scheduler::size(const Side& side) const {
  return side.padded(
      product_of(map_to_vector(side.axes, [&](int axis) { return space_.axes[axis].extent; })));
}

bool Scheduler::is_static(const Side& side) const {
  return std::ranges::all_of(side.axes,
                             [&](int axis) { return kernel_.axes[axis].extent.is_static(); });
}

int64_t Scheduler::planned(const Side& side) const {
  if (is_static(side)) return std::max<int64_t>(size(side), 1);
  int64_t rounded = kLeastPlannedSize;
  while (rounded < size(side)) rounded *= kPlannedSizeFactor;
  return rounded;
}

bool Scheduler::is_large() const {
  return planned(kept_) * planned(swept_) * traffic_.element_bytes >=
         int64_t{gpu_.multiprocessors} * gpu_.threads_per_multiprocessor * kBytesInFlight;
}

bool Scheduler::is_light() const {
  constexpr size_t kMostInstructions = 16;
  return traffic_.heavy.size() <= 3 && kernel_.code.size() <= kMostInstructions &&
         std::ranges::count(kernel_.code, Instruction::Kind::Reduce, &Instruction::kind) <= 1;
}

bool Scheduler::has_positions() const {
  return std::ranges::any_of(kernel_.code, [](const Instruction& x) {
    return x.kind == Instruction::Kind::Reduce && is_arg(x.reducer);
  });
}

std::vector<Stretch> Scheduler::walk(int access, const Side& side) const {
  return stretches(kernel_, space_, access, side.axes);
}

int Scheduler::packable(int access, const Side& side) const {
  const Stretch inner = walk(access, side)[0];
  if (inner.stride != 1) return 1;
  int64_t multiple = inner.extent;
  for (int axis = 0; axis < length(space_.axes); ++axis) {
    if (!contains(inner.axes, axis)) multiple |= space_.axes[axis].strides[access];
  }
  const int64_t vector = traffic_.vector;
  const int64_t width = std::gcd(multiple & -multiple, vector);
  return static_cast<int>(width == vector ? width
                                          : std::min(width, std::gcd(inner.static_factor, vector)));
}

int Scheduler::loads_in_flight(int width) const {
  return std::clamp(kBytesInFlight / (width * traffic_.loaded_bytes), 1, kMostLoadsInFlight);
}

int Scheduler::widest_kept() const {
  int bytes = 0;
  for (const Instruction& instruction : kernel_.code) {
    if (instruction.kind != Instruction::Kind::Reduce) continue;
    bytes += is_arg(instruction.reducer) ? kArgPartialBytes
                                         : static_cast<int>(size_of(instruction.type));
  }
  return power_at_most(kMostPartialBytes / kThreads / std::max(bytes, 1));
}

void Scheduler::overlap(Side& side, int widest) const {
  const Stretch inner = walk(traffic_.lead, side)[0];
  const int width = std::min({traffic_.vector, widest, power_at_most(inner.extent)});
  const bool is_narrow = side.width * traffic_.element_bytes < kEfficientLoadBytes;
  const bool stores_much = std::ranges::any_of(
      traffic_.stores, [&](int store) { return contains(traffic_.heavy, store); });
  if (inner.stride != 1 || !inner.is_static || width <= side.width || !is_narrow ||
      passes_.count() > 1 || stores_much) {
    return;
  }
  side.width = width;
  side.overlapped = inner.extent % width == 0 ? 0 : inner.extent;
}

bool Scheduler::shape_tiny(int access, Side& tiny, Side& other) const {
  const int vector = traffic_.vector;
  const std::vector<Stretch> along = walk(access, tiny);
  const int64_t count = along[0].extent;
  const std::vector<Stretch> across = walk(access, other);
  const bool is_tiny = along[0].is_static && count > 1 && count % vector != 0 &&
                       std::lcm(count, vector) * traffic_.element_bytes <= kMostTinyBytes;
  // Long columns keep a block busy with one stretch of them, as with the channels of one image.
  const bool may_repeat =
      &tiny == &kept_ && kernel_.has_reduction() && planned(other) >= int64_t{kThreads} * vector;
  const bool is_dense = (along.size() == 1 || may_repeat) && along[0].stride == 1 &&
                        across.size() == 1 && across[0].stride == count;
  if (!is_tiny || !is_dense || (&tiny == &kept_ && count > widest_kept())) return false;
  tiny.width = static_cast<int>(count);
  other.width =
      std::min(vector / std::gcd(vector, tiny.width), power_at_most(kMostTinyPatch / count));
  other.is_ragged = other.width > 1;
  other.lanes = kThreads;
  return true;
}

void Scheduler::repeat_kept(int loads) {
  if (kept_.width > 1 || !is_large()) return;
  kept_.width = std::min(power_at_most(loads / schedule_.unroll),
                         schedule_.kept_is_fastest ? widest_kept() : kMostRepeatedRows);
  kept_.is_interleaved = kept_.width > 1;
}

}  // namespace onnxfuse::backend::cuda
