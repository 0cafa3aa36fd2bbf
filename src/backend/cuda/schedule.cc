#include "backend/cuda/schedule.h"

#include <bit>
#include <ranges>

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

using Kind = Instruction::Kind;
using Sharing = Schedule::Sharing;

constexpr int kThreads = 256;
constexpr int kVectorBytes = 16;

// Small blocks drain and refill a multiprocessor more smoothly, where nothing is gained by sharing.
constexpr int kFewThreads = 128;

// Enough loads in flight in each thread to cover the latency of memory.
constexpr int kBytesInFlight = 64;
constexpr int kMostLoadsInFlight = 16;

// Elements that a thread keeps in registers from one pass to the next.
constexpr int kMostResident = 32;
constexpr int kLargestCluster = 8;

// A side is taken whole by each thread only while neighbouring threads still share cache lines.
constexpr int kMostTinyBytes = 112;

// The last block of a split reads all the partials alone: this many for each of its threads.
constexpr int kMostPartialsEach = 64;

int power_at_least(int64_t n) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(n, 1, 1 << 30)));
}
int power_at_most(int64_t n) {
  return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(n, 1, 1 << 30)));
}

class Scheduler {
 public:
  Scheduler(const Kernel& kernel, const Space& space, const GpuTraits& gpu)
      : kernel_(kernel), space_(space), gpu_(gpu), passes_(kernel) {
    weigh_accesses();
  }

  Scheduled run() && {
    const int crossing = kernel_.has_reduction() ? -1 : find_crossing();
    assign_axes(crossing);
    if (crossing >= 0) {
      shape_transposition(crossing);
    } else if (!kernel_.has_reduction()) {
      shape_pointwise();
    } else if (contains(kept_.axes, space_.innermost(lead_))) {
      shape_columns();
    } else {
      shape_rows();
    }
    const int64_t parts = share_sweep();
    return {std::move(schedule_), parts};
  }

 private:
  // The lead is the access that the schedule serves first. Heavy ones are those that stream.
  void weigh_accesses() {
    std::vector<double> weights(kernel_.accesses.size());
    for (const Instruction& instruction : kernel_.code) {
      if (instruction.kind != Kind::Load && instruction.kind != Kind::Store) continue;
      // By the axes that it walks, not by today's sizes, which would make the choice flicker.
      double weight = 1;
      for (size_t axis = 0; axis < kernel_.axes.size(); ++axis) {
        if (space_.axes[axis].strides[instruction.access] == 0) continue;
        weight *= static_cast<double>(kernel_.axes[axis].extent.estimate());
      }
      const bool is_store = instruction.kind == Kind::Store;
      weights[instruction.access] = weight * (is_store && !kernel_.has_reduction() ? 1.5 : 1);
      if (is_store) stores_.push_back(instruction.access);
    }
    lead_ = static_cast<int>(std::ranges::max_element(weights) - weights.begin());
    for (int access = 0; access < length(weights); ++access) {
      if (weights[access] * 1.75 < weights[lead_]) continue;
      heavy_.push_back(access);
      const auto bytes = static_cast<int>(size_of(kernel_.accesses[access].type));
      element_bytes_ = std::max(element_bytes_, bytes);
      if (!contains(stores_, access)) loaded_bytes_ += bytes;
    }
    loaded_bytes_ = std::max(loaded_bytes_, element_bytes_);
    vector_ = kVectorBytes / element_bytes_;
  }

  // A heavy access that is contiguous along another axis than the lead, and strides along the
  // lead's.
  int find_crossing() const {
    const int inner = space_.innermost(lead_);
    for (const int access : heavy_) {
      const int own = space_.innermost(access);
      if (inner >= 0 && own >= 0 && own != inner && space_.axes[inner].strides[access] != 0)
        return access;
    }
    return -1;
  }

  void assign_axes(int crossing) {
    for (int axis = 0; axis < length(space_.axes); ++axis) {
      const bool is_swept = kernel_.has_reduction()
                                ? space_.axes[axis].is_reduced
                                : crossing < 0 || axis == space_.innermost(crossing);
      (is_swept ? swept_ : kept_).axes.push_back(axis);
    }
    const auto in_memory_order = [&](std::vector<int>& axes) {
      std::ranges::stable_sort(axes, std::greater{}, [&](int axis) {
        const int64_t stride = std::abs(space_.axes[axis].strides[lead_]);
        return stride == 0 ? INT64_MAX : stride;
      });
    };
    in_memory_order(kept_.axes);
    const auto has_positions = [](const Instruction& x) {
      return x.kind == Kind::Reduce && is_arg(x.reducer);
    };
    if (std::ranges::none_of(kernel_.code, has_positions)) in_memory_order(swept_.axes);
  }

  int64_t size(const Side& side) const {
    return side.padded(
        product_of(map_to_vector(side.axes, [&](int axis) { return space_.axes[axis].extent; })));
  }

  bool is_static(const Side& side) const {
    return std::ranges::all_of(side.axes,
                               [&](int axis) { return kernel_.axes[axis].extent.is_static(); });
  }

  // A dynamic size is rounded up coarsely, so that few variants serve all of its values.
  int64_t planned(const Side& side) const {
    if (is_static(side)) return std::max<int64_t>(size(side), 1);
    int64_t rounded = 64;
    while (rounded < size(side)) rounded *= 4;
    return rounded;
  }

  std::vector<Stretch> walk(int access, const Side& side) const {
    return stretches(kernel_, space_, access, side.axes);
  }

  // How many neighbouring positions of a side an access can move as one aligned word.
  int packable(int access, const Side& side) const {
    const Stretch inner = walk(access, side)[0];
    if (inner.stride != 1) return 1;
    int64_t multiple = inner.extent;
    for (int axis = 0; axis < length(space_.axes); ++axis) {
      if (!contains(inner.axes, axis)) multiple |= space_.axes[axis].strides[access];
    }
    const auto width = static_cast<int>(std::gcd<int64_t>(multiple & -multiple, vector_));
    return width == vector_
               ? width
               : std::min(width, static_cast<int>(std::gcd<int64_t>(inner.static_factor, vector_)));
  }

  // Widens the patches of a contiguous stretch that fills no whole number of vectors. Their stores
  // would be scattered, so this is for sides along which little is stored.
  void overlap(Side& side, int widest) const {
    const Stretch inner = walk(lead_, side)[0];
    const int width = std::min({vector_, widest, power_at_most(inner.extent)});
    const bool is_unaligned = side.width * element_bytes_ < 8;
    if (inner.stride != 1 || !inner.is_static || width <= side.width || !is_unaligned ||
        passes_.count() > 1 ||
        std::ranges::any_of(stores_, [&](int store) { return contains(heavy_, store); })) {
      return;
    }
    side.width = width;
    side.overlapped = inner.extent % width == 0 ? 0 : inner.extent;
  }

  int loads_in_flight(int width) const {
    return std::clamp(kBytesInFlight / (width * loaded_bytes_), 1, kMostLoadsInFlight);
  }

  bool is_large() const {
    return planned(kept_) * planned(swept_) * element_bytes_ >=
           int64_t{gpu_.multiprocessors} * gpu_.threads_per_multiprocessor * kBytesInFlight;
  }

  // Bytes of shared memory for each kept position of each thread, when columns are combined.
  int partial_bytes() const {
    int bytes = 0;
    for (const Instruction& instruction : kernel_.code) {
      if (instruction.kind != Kind::Reduce) continue;
      bytes += is_arg(instruction.reducer) ? 16 : static_cast<int>(size_of(instruction.type));
    }
    return std::max(bytes, 1);
  }

  int widest_kept() const { return power_at_most((40 << 10) / kThreads / partial_bytes()); }

  // A short side that fills no vector, with the other side next to it in memory. A thread takes
  // all of it, as many times over as make whole vectors.
  bool shape_tiny(int access, Side& tiny, Side& other) const {
    const int64_t count = size(tiny);
    const std::vector<Stretch> along = walk(access, tiny);
    const std::vector<Stretch> across = walk(access, other);
    if (!is_static(tiny) || count < 2 ||
        std::lcm(count, vector_) * element_bytes_ > kMostTinyBytes || count % vector_ == 0 ||
        along.size() > 1 || along[0].stride != 1 || across.size() > 1 ||
        across[0].stride != count || (&tiny == &kept_ && count > widest_kept())) {
      return false;
    }
    tiny.width = static_cast<int>(count);
    other.width = std::min(vector_ / std::gcd(vector_, tiny.width), power_at_most(64 / count));
    other.is_ragged = other.width > 1;
    other.lanes = kThreads;
    return true;
  }

  // Gives a thread several kept positions where its sweep alone would leave too little in flight.
  void repeat_kept(int loads) {
    if (kept_.width > 1 || !is_large()) return;
    kept_.width = std::min(power_at_most(loads / schedule_.unroll),
                           schedule_.kept_is_fastest ? widest_kept() : 8);
    kept_.is_interleaved = kept_.width > 1;
  }

  void shape_pointwise() {
    const std::vector<Stretch> along = walk(lead_, swept_);
    const bool is_flat = along.size() == 1 && along[0].stride == 1;
    // Strided or gathered loads are coalesced only if neighbouring threads take neighbouring
    // elements.
    const bool packs = std::ranges::none_of(heavy_, [&](int access) {
      const Stretch inner = walk(access, swept_)[0];
      return std::abs(inner.stride) > 1 || (inner.stride == 1 && packable(access, swept_) == 1 &&
                                            walk(access, swept_).size() > 1);
    });
    swept_.width = !packs ? 1 : is_flat ? vector_ : packable(lead_, swept_);
    swept_.is_ragged = is_flat && along[0].static_factor % swept_.width != 0;
    swept_.lanes = kFewThreads;
    const auto stored_bytes = static_cast<int>(size_of(kernel_.accesses[lead_].type));
    const int in_flight = stored_bytes < element_bytes_ ? kBytesInFlight : kBytesInFlight / 2;
    schedule_.unroll =
        is_large() ? std::clamp(in_flight / (swept_.width * loaded_bytes_), 1, 8) : 1;
  }

  // DRAM likes the long runs of a large block, which leaves each thread 64 registers at the most.
  int transposing_threads() const {
    const int area = kept_.width * swept_.width;
    if (area < 16 || !is_large()) return kThreads;
    const bool is_light = element_bytes_ == 4 && area * loaded_bytes_ <= 128;
    return is_light && planned(kept_) >= 1024 ? 4 * kThreads : 2 * kThreads;
  }

  void shape_transposition(int crossing) {
    schedule_.kept_is_fastest = true;
    if (shape_tiny(crossing, swept_, kept_)) return;
    if (shape_tiny(lead_, kept_, swept_)) return;
    const int most = std::min(vector_, 8);
    kept_.width = std::min(packable(lead_, kept_), most);
    swept_.width = std::min(packable(crossing, swept_), most);
    swept_.lanes = std::min(power_at_least(planned(swept_) / swept_.width), 16);
    kept_.lanes = transposing_threads() / swept_.lanes;
    schedule_.has_square_warps = kept_.width == vector_ && swept_.lanes >= 8;
    if (swept_.width == 1)
      schedule_.unroll =
          static_cast<int>(std::min<int64_t>(4, ceil_div(planned(swept_), swept_.lanes)));
    if (kept_.width == 1) {
      kept_.width = 4;
      kept_.is_interleaved = true;
    }
  }

  void shape_rows() {
    if (shape_tiny(lead_, swept_, kept_)) {
      schedule_.is_resident = true;
      return;
    }
    swept_.width = packable(lead_, swept_);
    if (passes_.count() > 1 && size(swept_) > 0 && hold_rows()) return;

    const std::vector<Stretch> along = walk(lead_, swept_);
    if (swept_.width < vector_ && along.size() == 1 && along[0].stride == 1 &&
        planned(swept_) >= 24 * vector_) {
      swept_.width = vector_;
      swept_.is_ragged = true;
      if (!kept_.axes.empty()) schedule_.peeled = lead_;
    }
    overlap(swept_, vector_);
    const int loads = loads_in_flight(swept_.width);
    const int64_t patches = ceil_div(planned(swept_), swept_.width);
    set_row_lanes(std::min(power_at_least(ceil_div(patches, is_large() ? loads : 2)), kThreads),
                  patches);
    // As even a share of the row in each round as the loads allow.
    const int64_t each = ceil_div(patches, swept_.lanes);
    schedule_.unroll = static_cast<int>(ceil_div(each, ceil_div(each, loads)));
    if (schedule_.peeled < 0) repeat_kept(loads);
  }

  // Enough threads to take a cache line together, if the row is that long.
  void set_row_lanes(int lanes, int64_t patches) {
    const int line = swept_.overlapped != 0 ? 2 : 8;
    swept_.lanes = std::max(lanes, std::min(line, power_at_most(patches)));
    kept_.lanes =
        std::max((is_large() && passes_.count() == 1 ? kThreads : kFewThreads) / swept_.lanes, 1);
  }

  bool hold_rows() {
    const int64_t patches = ceil_div(planned(swept_), swept_.width);
    const int most = std::max(kMostResident * 4 / std::max(element_bytes_, 4) / swept_.width, 1);
    const int wanted = std::min(is_large() ? std::max(loads_in_flight(swept_.width), 3) : 2, most);
    int lanes = power_at_least(ceil_div(patches, wanted));
    if (lanes > kThreads) lanes = std::max(power_at_least(ceil_div(patches, most)), kThreads);
    if (lanes > (gpu_.has_clusters() ? 2 : 4) * kThreads) {
      if (lanes > kLargestCluster * 4 * kThreads || !gpu_.has_clusters()) return false;
      schedule_.cluster = std::min(lanes / kThreads, kLargestCluster);
      lanes /= schedule_.cluster;
    }
    set_row_lanes(lanes, patches);
    schedule_.unroll =
        static_cast<int>(ceil_div(patches, int64_t{swept_.lanes} * schedule_.cluster));
    schedule_.is_resident = true;
    if (schedule_.cluster == 1) repeat_kept(wanted);
    // Half of all threads leaves each 64 registers, which is enough for one row of values.
    if (element_bytes_ <= 4 && heavy_.size() <= 3)
      schedule_.occupancy = std::max(1024 / schedule_.threads(), 1);
    return true;
  }

  void shape_columns() {
    schedule_.kept_is_fastest = true;
    if (shape_tiny(lead_, kept_, swept_)) {
      schedule_.kept_is_fastest = false;
      schedule_.unroll = loads_in_flight(kept_.width * swept_.width);
      return;
    }
    kept_.width = std::min(packable(lead_, kept_), widest_kept());
    const int64_t rows = planned(swept_);
    if (rows >= 12) overlap(kept_, widest_kept());
    const int loads = loads_in_flight(kept_.width);
    const Stretch inner = walk(lead_, kept_)[0];
    const int64_t across = inner.is_static ? ceil_div(inner.extent, kept_.width) : kThreads;

    // Threads share a column only as far as it is long, or there are too few columns without them.
    const int64_t columns = ceil_div(planned(kept_), kept_.width);
    const bool has_plenty =
        columns >= int64_t{gpu_.multiprocessors} * gpu_.threads_per_multiprocessor;
    const int most_resident = std::max(kMostResident / kept_.width, 1);
    const int each = passes_.count() > 1 ? most_resident : has_plenty ? 8 * loads : loads;
    const int least_across = static_cast<int>(across <= 64 ? across : 32);
    swept_.lanes = std::min(power_at_least(ceil_div(rows, each)), kThreads / least_across);
    kept_.lanes = kThreads / swept_.lanes;
    if (swept_.lanes == kThreads / least_across) kept_.lanes = least_across;

    const int64_t share = ceil_div(rows, swept_.lanes);
    schedule_.is_resident = passes_.count() > 1 && size(swept_) > 0 && share <= most_resident;
    schedule_.unroll = static_cast<int>(
        schedule_.is_resident
            ? share
            : ceil_div(share, ceil_div(share, std::max(loads, kept_.width <= 4 ? 8 : 4))));
    if (swept_.lanes == 1) repeat_kept(loads);
  }

  int64_t share_sweep() {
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
    const int64_t wave =
        int64_t{gpu_.multiprocessors} * (gpu_.threads_per_multiprocessor / schedule_.threads());
    const int64_t parts =
        std::min({wave / blocks, rounds, int64_t{kMostPartialsEach} * swept_.lanes});
    if (parts < 2 || rounds < 4 || blocks > kMostTickets) return 1;
    schedule_.sharing = Sharing::Split;
    return ceil_div(rounds, ceil_div(rounds, parts));
  }

  const Kernel& kernel_;
  const Space& space_;
  const GpuTraits& gpu_;
  compiler::Passes passes_;

  int lead_ = 0;
  std::vector<int> heavy_;
  std::vector<int> stores_;
  int element_bytes_ = 1;  // Of the widest heavy access.
  int loaded_bytes_ = 0;   // At each position, by all heavy loads.
  int vector_ = 1;

  Schedule schedule_;
  Side& kept_ = schedule_.kept;
  Side& swept_ = schedule_.swept;
};

}  // namespace

std::vector<Stretch> stretches(const Kernel& kernel, const Space& space, int access,
                               const std::vector<int>& axes) {
  const Access& walk = kernel.accesses[access];
  std::vector<Stretch> found;
  for (const int axis : axes | std::views::reverse) {
    if (found.empty() || !known_equal(walk.strides[axis], walk.spans[found.back().axes.back()])) {
      found.push_back({.stride = space.axes[axis].strides[access]});
    }
    Stretch& stretch = found.back();
    stretch.axes.push_back(axis);
    stretch.extent *= space.axes[axis].extent;
    stretch.is_static &= kernel.axes[axis].extent.is_static();
    stretch.static_factor *= kernel.axes[axis].extent.known_factor();
  }
  if (found.empty()) found.emplace_back();
  return found;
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
  if (schedule.peeled >= 0) text += ", peeled";
  if (schedule.sharing == Sharing::Cluster) text += fmt::format(", clusters of {}", parts);
  if (schedule.sharing == Sharing::Split) text += fmt::format(", split in {}", parts);
  return text;
}

}  // namespace onnxfuse::backend::cuda
