#include "backend/cuda/runtime/timing.h"

#include <nvtx3/nvToolsExt.h>

#include <thread>

namespace onnxfuse::backend::cuda {

TimingQueue::TimingQueue(const Gpu& gpu, CUstream stream, std::byte* control, const Poll& poll,
                         StepTimes& times)
    : GpuQueue(gpu, stream, control, poll), times_(times) {
  // The stream is held up until the steps are queued, or their times would be the host's.
  constexpr uintptr_t kMicrosecondsForEachStep = 25;
  const auto pause = [](void* microseconds) {
    std::this_thread::sleep_for(std::chrono::microseconds(std::bit_cast<uintptr_t>(microseconds)));
  };
  check(driver().cuLaunchHostFunc(
            stream, pause, std::bit_cast<void*>(kMicrosecondsForEachStep * times.labels.size())),
        "timing a step");
  mark();
}

void TimingQueue::end_step() {
  nvtxRangePop();
  GpuQueue::end_step();
  mark();
}

void TimingQueue::mark() {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "making an event");
  marks_.push_back(own(gpu(), event, driver().cuEventDestroy));
  check(driver().cuEventRecord(event, stream()), "timing a step");
  if (marks_.size() <= times_.labels.size())
    nvtxRangePushA(times_.labels[marks_.size() - 1].c_str());
}

void TimingQueue::collect() const {
  check(driver().cuStreamSynchronize(stream()), "running on the GPU");
  for (size_t i = 1; i < marks_.size(); ++i) {
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, marks_[i - 1].get(), marks_[i].get()),
          "timing a step");
    times_.seconds.push_back(milliseconds / 1e3);
  }
}

}  // namespace onnxfuse::backend::cuda
