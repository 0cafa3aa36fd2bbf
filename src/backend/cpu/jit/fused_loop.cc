#include "backend/cpu/jit/fused_loop.h"

#include <algorithm>
#include <mutex>
#include <span>

#include "backend/cpu/jit/x86_loop.h"
#include "core/lru_cache.h"
#include "core/util.h"
#include "platform/mutex.h"

namespace onnxfuse::backend::cpu {
namespace {

// A large model has a few dozen different loops, and each takes a page or two.
constexpr size_t kMostCachedLoops = 1024;

// The code of a longer loop would not stay in the cache of decoded instructions.
constexpr int kMostSteps = 256;

}  // namespace

bool FusedLoop::can_map(ir::Op op, DType type) {
  using enum ir::Op;
  const auto is_among = [op](std::initializer_list<ir::Op> ops) {
    return std::ranges::find(ops, op) != ops.end();
  };
  if (type != DType::Float32 && type != DType::Int32) return false;
  return is_among({Neg, Abs, Add, Sub, Mul, Max, Min, Equal, Less, LessEqual, Select}) ||
         (type == DType::Float32 ? is_among({Div, MulAdd, Floor, Ceil, Round, Sqrt})
                                 : is_among({And, Or, Xor, ShiftLeft, ShiftRight}));
}

int FusedLoop::add_function(const LaneProgram& function, int argument) {
  const int before_first = length(steps) - 1;
  const auto moved = [&](int step) {
    return step == LaneProgram::kNoStep ? kNoStep : step == 0 ? argument : before_first + step;
  };
  for (const auto& [op, in, bits] : std::span(function.steps).subspan(1)) {
    steps.push_back({.kind = op == LaneOp::Constant ? Step::Kind::Constant : Step::Kind::Lane,
                     .type = DType::Float32,
                     .in = {moved(in[0]), moved(in[1]), moved(in[2])},
                     .lane_op = op,
                     .bits = bits});
  }
  return moved(function.result);
}

bool FusedLoop::may_give_up() const {
  return std::ranges::any_of(steps, [](const Step& step) { return step.is(LaneOp::Require); });
}

const FusedLoop::Step* FusedLoop::sum() const {
  const auto found = std::ranges::find(steps, Step::Kind::Sum, &Step::kind);
  return found == steps.end() ? nullptr : &*found;
}

bool can_compile_loops() {
  // A hardened system may refuse to make memory executable.
  return vector_bytes() >= 32 && compile_loop({}) != nullptr;
}

std::shared_ptr<const LoopCode> compile_loop(const FusedLoop& loop) {
  using Key = std::pair<int64_t, std::vector<FusedLoop::Step>>;
  static Mutex mutex;
  const std::scoped_lock lock(mutex);
  static auto& cache = *new LruCache<Key, std::shared_ptr<const LoopCode>>(kMostCachedLoops);
  const Key key{vector_bytes(), loop.steps};
  if (const auto* known = cache.find(key)) return *known;
  const bool fits =
      length(loop.steps) <= kMostSteps &&
      std::ranges::count_if(loop.steps, &FusedLoop::Step::is_stream) <= FusedLoop::kMostStreams;
  return cache.insert(key, fits ? assemble_for_x86(loop, vector_bytes()) : nullptr);
}

}  // namespace onnxfuse::backend::cpu
