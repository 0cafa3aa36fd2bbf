#include "backend/cpu/thread_pool.h"

#include <pthread.h>
#include <pthreadpool.h>
#include <unistd.h>

#include <array>
#include <exception>
#include <mutex>

#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// Waking the workers and waiting for them takes a few thousand cycles.
constexpr double kLeastTaskCycles = 12'000;

// Several tasks for each thread let the others make up for one that is delayed.
constexpr int64_t kTasksPerThread = 4;

// The process's id, without a system call on each use.
pid_t current_process() {
  static pid_t id = [] {
    pthread_atfork(nullptr, nullptr, [] { id = getpid(); });
    return getpid();
  }();
  return id;
}

struct Batch {
  const void* task;
  void (*call)(const void*, int64_t);
  std::once_flag failed;
  std::exception_ptr failure;

  // The library orders the tasks with the caller as well, but a sanitizer cannot see into it.
  std::atomic<int> handover;
};

void run_task(void* context, size_t index) {
  auto& batch = *static_cast<Batch*>(context);
  batch.handover.load(std::memory_order_acquire);
  try {
    batch.call(batch.task, static_cast<int64_t>(index));
  } catch (...) {
    std::call_once(batch.failed, [&] { batch.failure = std::current_exception(); });
  }
  batch.handover.fetch_add(1, std::memory_order_release);
}

}  // namespace

ThreadPool::~ThreadPool() {
  if (owner_ == current_process()) pthreadpool_destroy(workers_);
}

int64_t ThreadPool::useful_parts(int64_t count, double item_cost) const {
  const double affordable =
      std::min(static_cast<double>(count) * item_cost / kLeastTaskCycles, 1e9);
  const int64_t parts =
      std::min({static_cast<int64_t>(affordable), count, threads_ * kTasksPerThread});
  if (threads_ == 1 || parts <= 1) return 1;
  return parts < threads_ || parts == count ? parts : parts / threads_ * threads_;
}

void ThreadPool::dispatch(int64_t count, const void* task, void (*call)(const void*, int64_t)) {
  if (count <= 1 || threads_ == 1 || is_busy_.test_and_set(std::memory_order_acquire)) {
    for (int64_t i = 0; i < count; ++i) call(task, i);
    return;
  }
  if (owner_ != current_process()) {
    workers_ = pthreadpool_create(threads_);
    owner_ = current_process();
  }
  Batch batch{task, call};
  batch.handover.store(0, std::memory_order_release);
  pthreadpool_parallelize_1d(workers_, run_task, &batch, count, 0);
  batch.handover.load(std::memory_order_acquire);
  is_busy_.clear(std::memory_order_release);
  if (batch.failure) std::rethrow_exception(batch.failure);
}

std::byte* thread_scratch(ScratchUse use, size_t bytes) {
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };
  thread_local std::array<Block, 2> blocks;
  Block& block = blocks[static_cast<size_t>(use)];
  if (block.bytes < bytes) block = {allocate_host(bytes + bytes / 4), bytes + bytes / 4};
  return block.memory.get();
}

}  // namespace onnxfuse::backend::cpu
