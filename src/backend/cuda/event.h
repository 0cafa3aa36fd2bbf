#pragma once

#include <atomic>

#include "backend/cuda/driver.h"

namespace onnxfuse::backend::cuda {

/// A point in a stream. It can be handed out before it is reached by `record`.
class Event {
 public:
  Event(const Gpu& gpu, CUstream stream);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  /// Only to compare: the stream may have been destroyed.
  CUstream stream() const { return stream_; }

  void record();
  bool is_recorded() const { return is_recorded_.load(std::memory_order_acquire); }
  bool has_passed() const;

  /// Whether work that is queued on `stream` now is sure to come after, with no further ado.
  bool precedes(CUstream stream) const {
    return stream == stream_ && stream != CU_STREAM_PER_THREAD;
  }

  /// Makes `stream` wait. The event is recorded, or else is on that stream.
  void order(CUstream stream) const;
  void wait() const;

 private:
  const Gpu& gpu_;
  CUstream stream_;
  CUevent handle_ = nullptr;
  std::atomic<bool> is_recorded_ = false;
};

using EventPtr = std::shared_ptr<Event>;

}  // namespace onnxfuse::backend::cuda
