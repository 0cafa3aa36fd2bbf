#pragma once

#include <mutex>

#include "backend/cuda/driver/memory.h"

namespace onnxfuse::backend::cuda {

/// The blocks of released results that other libraries' streams may still be reading.
///
/// Nothing tells us when such a stream is destroyed, so it may be touched only during a call that
/// names it. A block therefore waits until each of its readers is named again, which in a loop is
/// on the next trip, or until the whole GPU has been waited for.
class Quarantine {
 public:
  static Quarantine& of(const Gpu& gpu);
  explicit Quarantine(const Gpu& gpu) : gpu_(gpu) {}

  /// The block will go to `pool`, if that still exists.
  void admit(DeviceBlock block, std::weak_ptr<DevicePool> pool, std::vector<StreamId> readers);

  /// Marks, with an event, the end of what `stream` may be reading. It exists and is not captured.
  void meet(CUstream stream);

  /// Whether it holds enough to be worth the wait of `clear`.
  bool is_full() const;
  void clear();

 private:
  struct Entry {
    DeviceBlock block;
    std::weak_ptr<DevicePool> pool;
    std::vector<StreamId> readers;
  };

  static void release(std::vector<Entry> entries);

  const Gpu& gpu_;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  int64_t bytes_ = 0;
};

}  // namespace onnxfuse::backend::cuda
