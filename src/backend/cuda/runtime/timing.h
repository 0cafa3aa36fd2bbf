#pragma once

#include "backend/backend.h"
#include "backend/cuda/runtime/queue.h"

namespace onnxfuse::backend::cuda {

/// Puts an event between the steps, and an NVTX range around each.
class TimingQueue : public GpuQueue {
 public:
  TimingQueue(const Gpu& gpu, CUstream stream, std::byte* control, const Poll& poll,
              StepTimes& times);

  void end_step() override;

  /// Waits, and fills in the times.
  void collect() const;

 private:
  void mark();

  StepTimes& times_;
  std::vector<Owned<CUevent>> marks_;
};

}  // namespace onnxfuse::backend::cuda
