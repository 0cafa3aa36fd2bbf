#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "backend/cuda/driver/driver.h"

namespace onnxfuse::backend::cuda {

/// A point in a stream. It can be handed out before it is reached by `record`.
class Event {
 public:
  Event(const Gpu& gpu, CUstream stream);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  /// Only until the event is recorded, and for the thread that made it, is the stream sure to
  /// exist.
  CUstream stream() const { return stream_; }
  bool is_open_here() const { return !is_recorded() && thread_ == std::this_thread::get_id(); }

  void record();
  bool is_recorded() const { return is_recorded_.load(std::memory_order_acquire); }
  bool has_passed() const;

  bool shares_stream(const Event& other) const { return stream_id_ == other.stream_id_; }

  /// Makes a stream wait: that of `later`, or any. This event is recorded, or else is on that
  /// stream.
  void order(const Event& later) const;
  void order(CUstream stream) const;

  /// Lets go of `object` when the event is recorded.
  void keep_until_recorded(std::shared_ptr<void> object);
  void wait() const;

 private:
  const Gpu& gpu_;
  CUstream stream_;
  StreamId stream_id_;
  std::thread::id thread_ = std::this_thread::get_id();
  CUevent handle_ = nullptr;
  std::mutex mutex_;
  std::vector<std::shared_ptr<void>> kept_;
  std::atomic<bool> is_recorded_ = false;
};

using EventPtr = std::shared_ptr<Event>;

}  // namespace onnxfuse::backend::cuda
