#include "backend/cuda/driver/event.h"

#include <map>
#include <mutex>
#include <vector>

namespace onnxfuse::backend::cuda {
namespace {

// Making and destroying an event costs as much as a launch, so handles are used again.
struct Spares {
  static constexpr size_t kMost = 1024;

  std::mutex mutex;
  std::map<const Gpu*, std::vector<CUevent>> handles;
};

Spares& spares() {
  static auto& instance = *new Spares;
  return instance;
}

}  // namespace

Event::Event(const Gpu& gpu, CUstream stream)
    : gpu_(gpu), stream_(stream), stream_id_(identify(stream)) {
  const std::scoped_lock lock(spares().mutex);
  std::vector<CUevent>& handles = spares().handles[&gpu];
  if (handles.empty()) {
    check(driver().cuEventCreate(&handle_, CU_EVENT_DISABLE_TIMING), "making an event");
  } else {
    handle_ = handles.back();
    handles.pop_back();
  }
}

Event::~Event() {
  const std::scoped_lock lock(spares().mutex);
  std::vector<CUevent>& handles = spares().handles[&gpu_];
  if (handles.size() < Spares::kMost) {
    handles.push_back(handle_);
  } else {
    driver().cuEventDestroy(handle_);
  }
}

// If any of these fails the context is lost, which the next call that can throw reports.
void Event::record() {
  driver().cuEventRecord(handle_, stream_);
  std::vector<std::shared_ptr<void>> released;
  const std::scoped_lock lock(mutex_);
  is_recorded_.store(true, std::memory_order_release);
  released.swap(kept_);
}

void Event::keep_until_recorded(std::shared_ptr<void> object) {
  const std::scoped_lock lock(mutex_);
  if (!is_recorded()) kept_.push_back(std::move(object));
}

bool Event::has_passed() const {
  return is_recorded() && driver().cuEventQuery(handle_) != CUDA_ERROR_NOT_READY;
}

void Event::order(const Event& later) const {
  if (!shares_stream(later)) order(later.stream());
}

void Event::order(CUstream stream) const {
  if (is_recorded()) driver().cuStreamWaitEvent(stream, handle_, 0);
}

void Event::wait() const {
  if (is_recorded()) driver().cuEventSynchronize(handle_);
}

}  // namespace onnxfuse::backend::cuda
