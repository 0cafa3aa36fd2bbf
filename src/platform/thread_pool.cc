#include "platform/thread_pool.h"

#include <algorithm>
#include <system_error>
#include <tuple>
#include <utility>

#include "platform/mutex.h"

namespace onnxfuse {
namespace {

// Waking the workers and waiting for them takes a few thousand cycles.
constexpr double kLeastTaskCycles = 12'000;
// Several tasks for each thread let the others make up for one that is delayed.
constexpr int64_t kTasksPerThread = 4;

thread_local const BorrowedThreads* borrowed = nullptr;

}  // namespace

BorrowedThreads::BorrowedThreads() : outer_(std::exchange(borrowed, this)) {}
BorrowedThreads::~BorrowedThreads() { borrowed = outer_; }

ThreadPool::~ThreadPool() { abandon_inherited_workers(); }

int64_t ThreadPool::useful_parts(int64_t count, double item_cost) const {
  const double affordable =
      std::min(static_cast<double>(count) * item_cost / kLeastTaskCycles, 1e9);
  const int64_t parts =
      std::min({static_cast<int64_t>(affordable), count, threads_ * kTasksPerThread});
  if (threads_ == 1 || parts <= 1) return 1;
  return parts < threads_ || parts == count ? parts : parts / threads_ * threads_;
}

// A forked child has none of its parent's threads, and would wait for ever to join them.
void ThreadPool::abandon_inherited_workers() {
  if (started_at_ != fork_depth()) std::ignore = workers_.release();
}

// Settling for those that did start would leave no memory for the run itself.
void ThreadPool::start_workers() {
  started_at_ = fork_depth();
  for (int threads = threads_; !workers_; threads /= 4) {
    try {
      workers_ = std::make_unique<Workers>(std::max(threads, 1));
    } catch (const std::system_error&) {
      continue;
    }
  }
}

void ThreadPool::dispatch(int64_t count, const void* task, Workers::Call call) {
  const int process = fork_depth() + 1;
  if (count <= 1 || threads_ == 1 ||
      taken_at_.exchange(process, std::memory_order_acquire) == process) {
    for (int64_t i = 0; i < count; ++i) call(task, i);
    return;
  }
  const auto give_back = [](std::atomic<int>* taken) {
    taken->store(0, std::memory_order_release);
  };
  const std::unique_ptr<std::atomic<int>, decltype(give_back)> lease(&taken_at_);
  if (borrowed != nullptr) return borrowed->run(count, task, call);
  abandon_inherited_workers();
  if (!workers_) start_workers();
  workers_->run(count, task, call);
}

}  // namespace onnxfuse
