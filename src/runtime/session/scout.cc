#include "runtime/session/scout.h"

#include <cmath>
#include <random>

#include "core/storage.h"
#include "core/util.h"
#include "platform/background.h"

namespace onnxfuse::runtime {
namespace {

constexpr int kTriesForEachSymbol = 48;
constexpr int kMostTries = 256;
constexpr int kLargestSizeBits = 14;
constexpr int64_t kRoundSize = 16;

// Past this, a run takes so long that a compilation hardly shows.
constexpr double kMostElements = 1 << 28;

// One symbol gets another size, and half the time so do those equal to it, which guards often ask.
std::vector<int64_t> neighbour_of(std::vector<int64_t> symbols, std::minstd_rand& random) {
  const size_t chosen = random() % symbols.size();
  int64_t size =
      std::llround(std::exp2(std::uniform_real_distribution(0.0, 1.0)(random) * kLargestSizeBits));
  if (random() % 2 == 0 && size > kRoundSize) size = round_up(size, kRoundSize);
  if (random() % 2 == 0) std::ranges::replace(symbols, int64_t{symbols[chosen]}, size);
  symbols[chosen] = size;
  return symbols;
}

bool is_likely(const compiler::Plan& plan, const ir::Sizes& sizes) {
  return std::ranges::all_of(plan.buffers, [&](const compiler::Buffer& buffer) {
    double elements = 1;
    for (const ir::Dim size : buffer.shape) elements *= static_cast<double>(sizes(size));
    return buffer.weight || elements <= kMostElements;
  });
}

}  // namespace

// What the jobs share with the session, which they may outlive.
struct Scout::Camp {
  backend::Backend& backend;
  const int depth = fork_depth();
  std::mutex walking;
  std::atomic<bool> is_closed = false;

  // A random walk among the sizes that pass the guards.
  void walk(CompiledStage& stage, std::vector<int64_t> symbols, std::span<const int> alignments) {
    backend::Executable executable(stage.executable()->shared_plan());
    std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): the same walk each time.
    ir::Sizes sizes;
    for (int left = std::min(kTriesForEachSymbol * length(symbols), kMostTries);
         left > 0 && !is_closed && !is_exiting(); --left) {
      std::vector<int64_t> next = neighbour_of(symbols, random);
      if (!stage.trace().signature.tape.evaluate(next, sizes) ||
          !is_likely(executable.plan(), sizes))
        continue;
      symbols = std::move(next);
      for (backend::LaunchPtr& launch : executable.rehearse(backend, sizes, alignments)) {
        if (launch && backend.compile_ahead(*launch)) stage.foreseen.push_back(std::move(launch));
      }
    }
  }
};

Scout::Scout(backend::Backend& backend) : camp_(new Camp{backend}) {}

Scout::~Scout() {
  camp_->is_closed = true;
  if (camp_->depth == fork_depth()) const std::scoped_lock wait(camp_->walking);
}

void Scout::explore(const std::shared_ptr<CompiledStage>& stage, const ir::Sizes& sizes,
                    std::span<const int> alignments) {
  if (!camp_->backend.compiles_kernels() || stage->is_explored.exchange(true)) return;
  const std::vector<int64_t> symbols = stage->trace().signature.tape.symbols_of(sizes);
  if (symbols.empty()) return;
  run_in_background([camp = camp_, weak = std::weak_ptr(stage), symbols,
                     alignments = std::vector(alignments.begin(), alignments.end())] {
    const std::scoped_lock lock(camp->walking);
    if (camp->is_closed) return;
    if (const auto alive = weak.lock()) camp->walk(*alive, symbols, alignments);
  });
}

}  // namespace onnxfuse::runtime
