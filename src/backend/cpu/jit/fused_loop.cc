#include "backend/cpu/jit/fused_loop.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "backend/cpu/jit/x86_loop.h"
#include "core/lru_cache.h"
#include "core/util.h"
#include "platform/mutex.h"

namespace onnxfuse::backend::cpu {
namespace {

// A large model has a few dozen different loops, and each takes a page or two.
constexpr size_t kMostCachedLoops = 1024;

// For each step its register, which is never that of an operand. Splats stay in memory.
std::optional<std::vector<int>> assign_registers(const FusedLoop& loop) {
  std::vector<int> last_use = integers(0, length(loop.steps));
  for (int i = 0; i < length(loop.steps); ++i) {
    for (const int in : loop.steps[i].in) {
      if (in != FusedLoop::kNoStep) last_use[in] = i;
    }
  }
  std::array<int, FusedLoop::kMostLive> taken_until;
  taken_until.fill(-1);
  std::vector<int> registers(loop.steps.size());
  for (int i = 0; i < length(loop.steps); ++i) {
    if (loop.steps[i].is_splat()) continue;
    auto* const vacant = std::ranges::min_element(taken_until);
    if (*vacant >= i) return std::nullopt;
    *vacant = last_use[i];
    registers[i] = static_cast<int>(vacant - taken_until.begin());
  }
  return registers;
}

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
  const std::optional<std::vector<int>> registers = assign_registers(loop);
  const bool fits = registers && std::ranges::count_if(loop.steps, &FusedLoop::Step::is_stream) <=
                                     FusedLoop::kMostStreams;
  return cache.insert(key, fits ? assemble_for_x86(loop, *registers, vector_bytes()) : nullptr);
}

}  // namespace onnxfuse::backend::cpu
