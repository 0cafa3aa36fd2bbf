#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "platform/workers.h"

namespace onnxfuse {

/// Another library's threads. While this lasts, they do the tasks that its thread gives any pool.
class BorrowedThreads {
 public:
  BorrowedThreads();
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;
  virtual ~BorrowedThreads();

  /// As `Workers::run`.
  virtual void run(int64_t count, const void* task, Workers::Call call) const = 0;

 private:
  const BorrowedThreads* outer_;
};

/// Divides work among threads, which start when they are first needed. If the system refuses some,
/// fewer do the same tasks.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) : threads_(threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Calls `task(i)` for each `i` below `count`, and passes on the first exception. A caller that
  /// finds the workers busy with another's tasks does its own alone.
  template <typename Task>
  void run(int64_t count, const Task& task) {
    dispatch(count, &task,
             [](const void* erased, int64_t i) { (*static_cast<const Task*>(erased))(i); });
  }

  /// Calls `task(begin, end)` on ranges that cover `count` items, each of about `item_cost` cycles.
  template <typename Task>
  void run_ranges(int64_t count, double item_cost, const Task& task) {
    const int64_t parts = useful_parts(count, item_cost);
    run(parts, [&](int64_t i) { task(boundary(count, i, parts), boundary(count, i + 1, parts)); });
  }

  /// Into how many tasks such work is best divided.
  int64_t useful_parts(int64_t count, double item_cost) const;

 private:
  static int64_t boundary(int64_t count, int64_t part, int64_t parts) {
    return count * part / parts;
  }

  void dispatch(int64_t count, const void* task, Workers::Call call);
  void start_workers();
  void abandon_inherited_workers();

  int threads_;
  std::unique_ptr<Workers> workers_;
  int started_at_ = 0;  // The `fork_depth` of the process that the workers belong to.
  /// One more than the `fork_depth` of the process in which a caller has the workers, or else 0.
  std::atomic<int> taken_at_ = 0;
};

}  // namespace onnxfuse
