#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace onnxfuse {

/// Threads that help one caller at a time with a batch of tasks. Each thread begins with the same
/// share of every batch, so that its data stays in its cache, and then steals from the others.
class Workers {
 public:
  using Call = void (*)(const void* context, int64_t task);

  /// `threads` counts the caller. Throws `std::system_error` if one cannot start.
  explicit Workers(int threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() { stop(); }

  /// Makes the call for each task below `count`, and passes on the first exception.
  void run(int64_t count, const void* context, Call call);

 private:
  static constexpr size_t kCacheLine = 64;

  /// Its owner takes tasks from the front, and thieves from the back.
  struct alignas(kCacheLine) Share {
    int64_t front = 0;
    std::atomic<int64_t> back;
    std::atomic<int64_t> unclaimed;

    bool claim();
  };

  void serve(int thread);
  void work(int thread);
  void perform(int64_t task);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  std::atomic_flag has_failed_;
  std::exception_ptr failure_;

  alignas(kCacheLine) std::atomic<int> batches_ = 0;
  std::atomic<bool> is_stopping_ = false;
  const void* context_ = nullptr;
  Call call_ = nullptr;

  /// The helpers that are inside the batch, plus `kOpen` while more may come in. The caller waits
  /// only for those, and so never for one that is asleep.
  alignas(kCacheLine) std::atomic<int> attendance_ = 0;
  static constexpr int kOpen = 1 << 30;
};

}  // namespace onnxfuse
