// What the calls of cuBLASLt and cuDNN share.
#pragma once

#include "backend/cuda/driver/memory.h"
#include "backend/cuda/runtime/queue.h"
#include "compiler/plan/simple_epilogue.h"
#include "core/lru_cache.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {

/// The order of the pointers that an algorithm is given.
enum Operand : uint8_t { Left, Right, Result, Bias, Residual, ScratchSpace };

/// Tensor cores take their operands in words of this many halves.
inline constexpr int64_t kHalvesInWord = 8;

/// From its first element to its last, for an array with no negative strides.
int64_t elements_spanned(const Array& array);

/// Whether both libraries have the epilogue: a bias, a residual and a ReLU, each optional.
bool is_library_epilogue(const Call& call, const Kernel& epilogue);

/// The parts of a `SimpleEpilogue` that are present.
struct Fused {
  bool bias;
  bool residual;
  bool relu;

  auto operator<=>(const Fused&) const = default;
};

/// A library picks its algorithm, and with it the order of each sum, by how the operands are
/// aligned. So that no bit depends on a caller's addresses, an operand in a misaligned buffer goes
/// through scratch memory, where it lies as it would in an aligned one.
struct BounceBuffer {
  Operand operand;
  int64_t offset;  // Within the scratch of all bounces.
  int64_t bytes;
};

struct LibraryOperands {
  LibraryOperands(const Call& call, const Binder& binder);

  /// As the library will find it.
  int alignment(Operand operand) const { return alignment_of(places[operand].offset); }

  Array left;
  Array right;
  std::vector<Place> places;
  Fused fused{};
  int result_alignment = Binder::kAlignment;  // Of the bias and the residual too.
  std::vector<BounceBuffer> bounces;
  int64_t bounce_bytes = 0;
};

/// The layers of a model pose the same few problems. An `Algorithm` is made from a GPU and a
/// `Problem`, and may ask for another meanwhile.
template <typename Algorithm, typename Problem>
std::shared_ptr<const Algorithm> algorithm_for(const Gpu& gpu, const Problem& problem) {
  using Key = std::pair<int, Problem>;
  static std::recursive_mutex mutex;
  // Never destroyed, for the library may be gone by then.
  static auto& known = *new LruCache<Key, std::shared_ptr<const Algorithm>>(1024);
  const Key key{gpu.index(), problem};
  const std::scoped_lock lock(mutex);
  const auto* found = known.find(key);
  return found != nullptr ? *found : known.insert(key, std::make_shared<Algorithm>(gpu, problem));
}

/// The `Algorithm` has `scratch_bytes` and `issue`.
template <typename Problem, typename Algorithm>
class LibraryLaunch : public GpuLaunch, LibraryCall {
 public:
  LibraryLaunch(const LibraryOperands& operands, Problem problem, std::string schedule)
      : places_(operands.places),
        fused_(operands.fused),
        bounces_(operands.bounces),
        bounce_bytes_(operands.bounce_bytes),
        problem_(std::move(problem)),
        schedule_(std::move(schedule)) {}

  void prepare(const Gpu& gpu) override { algorithm_ = algorithm_for<Algorithm>(gpu, problem_); }

  int64_t scratch_bytes() const override {
    return bounce_bytes_ + (algorithm_ ? algorithm_->scratch_bytes() : 0);
  }

  void run(const Frame& frame) const override {
    std::array<Address, Operand::ScratchSpace + 1> addresses;
    std::ranges::transform(places_, addresses.begin(), [&](Place place) { return frame[place]; });
    addresses[Operand::ScratchSpace] = frame.scratch;
    GpuQueue::of(frame).call(*this, addresses);
  }

  std::string schedule() const override {
    return schedule_ + (fused_.bias ? ", bias" : "") + (fused_.residual ? ", residual" : "") +
           (fused_.relu ? ", ReLU" : "") + (bounces_.empty() ? "" : ", realigned");
  }

 private:
  void issue(CUstream stream, std::span<void* const> pointers) const override {
    std::array<void*, Operand::ScratchSpace + 1> moved;
    std::ranges::copy(pointers, moved.begin());
    auto* const scratch = static_cast<std::byte*>(pointers[ScratchSpace]);
    moved[ScratchSpace] = scratch + bounce_bytes_;
    for (const auto [operand, offset, bytes] : bounces_) {
      moved[operand] = scratch + offset;
      if (operand != Result) copy_async(moved[operand], pointers[operand], bytes, stream);
    }
    algorithm_->issue(stream, moved);
    for (const auto [operand, offset, bytes] : bounces_) {
      if (operand == Result) copy_async(pointers[operand], moved[operand], bytes, stream);
    }
  }

  std::vector<Place> places_;
  Fused fused_;
  std::vector<BounceBuffer> bounces_;
  int64_t bounce_bytes_;
  Problem problem_;
  std::string schedule_;
  std::shared_ptr<const Algorithm> algorithm_;
};

}  // namespace onnxfuse::backend::cuda
