#include "ort/host_threads.h"

namespace onnxfuse::ort {

void HostThreads::run(int64_t count, const void* task, Workers::Call call) const {
  struct Batch {
    const void* task;
    Workers::Call call;
    std::atomic_flag has_failed;
    std::exception_ptr failure;
  } batch{task, call};
  const auto perform = [](void* erased, size_t index) noexcept {
    Batch& shared = *static_cast<Batch*>(erased);
    try {
      shared.call(shared.task, static_cast<int64_t>(index));
    } catch (...) {
      if (!shared.has_failed.test_and_set()) shared.failure = std::current_exception();
    }
  };
  context_.ParallelFor(perform, count, /*num_batch=*/0, &batch);
  if (batch.failure) std::rethrow_exception(batch.failure);
}

}  // namespace onnxfuse::ort
