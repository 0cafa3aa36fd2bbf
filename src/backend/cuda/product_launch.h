// What the calls of cuBLASLt and cuDNN share.
#pragma once

#include "backend/cuda/queue.h"
#include "compiler/epilogue.h"
#include "core/lru_cache.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {

/// The order of the pointers that an algorithm is given.
enum Operand : uint8_t { Left, Right, Result, Bias, Residual, Room };

/// The parts of a `SimpleEpilogue` that are present.
struct Fused {
  bool bias;
  bool residual;
  bool relu;

  auto operator<=>(const Fused&) const = default;
};

struct ProductOperands {
  ProductOperands(const Call& call, const Binder& binder)
      : left(binder.array(call.inputs[0])),
        right(binder.array(call.inputs[1])),
        places{left.place, right.place} {
    const compiler::SimpleEpilogue epilogue = *as_simple_epilogue(*call.epilogue);
    fused = {epilogue.bias != nullptr, epilogue.residual != nullptr,
             epilogue.activation == compiler::SimpleEpilogue::Activation::Relu};
    for (const Access* access : {epilogue.result, epilogue.bias, epilogue.residual}) {
      places.push_back(binder.place(access != nullptr ? *access : *epilogue.result));
      result_alignment = std::min(result_alignment, binder.alignment(places.back()));
    }
  }

  Array left;
  Array right;
  std::vector<Place> places;
  Fused fused{};
  int result_alignment = Binder::kAlignment;  // Of the bias and the residual too.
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
class ProductLaunch : public GpuLaunch, LibraryCall {
 public:
  ProductLaunch(const ProductOperands& operands, Problem problem, std::string schedule)
      : places_(operands.places),
        fused_(operands.fused),
        problem_(std::move(problem)),
        schedule_(std::move(schedule)) {}

  void prepare(const Gpu& gpu) override { algorithm_ = algorithm_for<Algorithm>(gpu, problem_); }

  int64_t scratch_bytes() const override { return algorithm_ ? algorithm_->scratch_bytes() : 0; }

  void run(const Frame& frame) const override {
    std::array<Address, Operand::Room + 1> addresses;
    std::ranges::transform(places_, addresses.begin(), [&](Place place) { return frame[place]; });
    addresses[Operand::Room] = frame.scratch;
    GpuQueue::of(frame).call(*this, addresses);
  }

  std::string schedule() const override {
    return schedule_ + (fused_.bias ? ", bias" : "") + (fused_.residual ? ", residual" : "") +
           (fused_.relu ? ", ReLU" : "");
  }

 private:
  void issue(CUstream stream, std::span<void* const> pointers) const override {
    algorithm_->issue(stream, pointers);
  }

  std::vector<Place> places_;
  Fused fused_;
  Problem problem_;
  std::string schedule_;
  std::shared_ptr<const Algorithm> algorithm_;
};

}  // namespace onnxfuse::backend::cuda
