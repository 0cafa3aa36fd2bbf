#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

struct pthreadpool;

namespace onnxfuse::backend::cpu {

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

  void dispatch(int64_t count, const void* task, void (*call)(const void*, int64_t));

  int threads_;
  std::atomic_flag is_busy_;
  pthreadpool* workers_ = nullptr;  // Started when first needed.
  pid_t owner_ = 0;                 // A forked child has none of its parent's threads.
};

/// Memory for the calling thread's own use, aligned for vectors. It lasts until the thread next
/// asks for the same `kUse`.
enum class ScratchUse : uint8_t { Tiles, Products };
std::byte* thread_scratch(ScratchUse use, size_t bytes);

}  // namespace onnxfuse::backend::cpu
