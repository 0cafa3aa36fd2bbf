#include "platform/workers.h"

#include <chrono>
#include <utility>

#include "platform/busy_threads.h"

namespace onnxfuse {
namespace {

// Longer than the gaps between the steps of a run and between back-to-back runs, for waking a
// thread takes as long as a small step. Any longer only takes cores from other programs.
constexpr auto kSpinTime = std::chrono::milliseconds(2);
constexpr int kSpinsPerClockRead = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Gives the new value. The thread is a busy one, and spins only while it takes nobody's core.
int await_change(const std::atomic<int>& word, int old) {
  using Clock = std::chrono::steady_clock;
  for (Clock::time_point deadline;;) {
    for (int spin = 0; spin < kSpinsPerClockRead; ++spin, relax()) {
      if (const int value = word.load(std::memory_order_acquire); value != old) return value;
    }
    if (deadline == Clock::time_point()) deadline = Clock::now() + kSpinTime;
    if (Clock::now() <= deadline && !BusyThread::is_crowded()) continue;
    const BusyThread::Asleep asleep;
    word.wait(old, std::memory_order_acquire);
  }
}

}  // namespace

Workers::Workers(int threads) : shares_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread)
      threads_.emplace_back([this, thread] { serve(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

void Workers::stop() {
  is_stopping_ = true;
  ++batches_;
  batches_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

bool Workers::Share::claim() {
  return unclaimed.load(std::memory_order_relaxed) > 0 &&
         unclaimed.fetch_sub(1, std::memory_order_relaxed) > 0;
}

void Workers::perform(int64_t task) {
  try {
    call_(context_, task);
  } catch (...) {
    if (!has_failed_.test_and_set()) failure_ = std::current_exception();
  }
}

void Workers::work(int thread) {
  for (Share& own = shares_[thread]; own.claim();) perform(own.front++);
  for (size_t distance = 1; distance < shares_.size(); ++distance) {
    Share& other = shares_[(thread + distance) % shares_.size()];
    while (other.claim()) perform(other.back.fetch_sub(1, std::memory_order_relaxed) - 1);
  }
}

void Workers::serve(int thread) {
  const BusyThread busy;
  for (int seen = 0; seen = await_change(batches_, seen), !is_stopping_;) {
    if (attendance_.fetch_add(1, std::memory_order_acquire) >= kOpen) work(thread);
    if (attendance_.fetch_sub(1, std::memory_order_release) == 1) attendance_.notify_one();
  }
}

void Workers::run(int64_t count, const void* context, Call call) {
  const BusyThread busy;
  context_ = context;
  call_ = call;
  const int64_t threads = std::ssize(shares_);
  for (int64_t thread = 0, front = 0; thread < threads; ++thread) {
    const int64_t size = count / threads + (thread < count % threads ? 1 : 0);
    Share& share = shares_[thread];
    share.front = std::exchange(front, front + size);
    share.back.store(front, std::memory_order_relaxed);
    share.unclaimed.store(size, std::memory_order_relaxed);
  }
  attendance_.fetch_add(kOpen, std::memory_order_release);
  ++batches_;
  batches_.notify_all();

  work(0);
  for (int inside = attendance_ -= kOpen; inside != 0;) inside = await_change(attendance_, inside);
  if (!failure_) return;
  has_failed_.clear();
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace onnxfuse
