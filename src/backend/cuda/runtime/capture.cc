#include "backend/cuda/runtime/capture.h"

#include <mutex>

#include "core/util.h"

namespace onnxfuse::backend::cuda {

Capture::Capture(const Gpu& gpu, CUstream stream) : stream_(stream) {
  constexpr std::string_view kAction = "joining the stream's capture";
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "making an event");
  end_ = own(gpu, event, driver().cuEventDestroy);

  CUstreamCaptureStatus status{};
  CUgraph graph = nullptr;
  check(driver().cuStreamGetCaptureInfo(stream, &status, &id_, &graph, nullptr, nullptr, nullptr),
        kAction);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, kAction);

  // The driver calls this on a thread of its own, where nothing of CUDA's may be freed.
  using Flag = decltype(is_graph_gone_);
  const auto raise = [](void* flag) {
    (*std::unique_ptr<Flag>(static_cast<Flag*>(flag)))->store(true, std::memory_order_release);
  };
  CUuserObject object = nullptr;
  check(driver().cuUserObjectCreate(&object, new Flag(is_graph_gone_), raise, 1,
                                    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        kAction);
  check(driver().cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), kAction);
}

bool Capture::is_continued_by(CUstream stream) const {
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  driver().cuStreamGetCaptureInfo(stream, &status, &id, nullptr, nullptr, nullptr, nullptr);
  return stream == stream_ && id == id_;
}

// An event between two runs would cost as much as a small kernel, so one event hangs off the graph
// as a leaf, and moves along with each run. If any of this fails so has the capture, which its
// owner learns when it ends.
void Capture::mark_end() {
  CUstreamCaptureStatus status{};
  CUgraph graph = nullptr;
  const CUgraphNode* last = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  driver().cuStreamGetCaptureInfo(stream_, &status, nullptr, &graph, &last, &edges, &count);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  const std::vector<CUgraphNode> stale = std::exchange(before_end_, {last, last + count});
  if (end_node_ == nullptr)
    driver().cuGraphAddEventRecordNode(&end_node_, graph, nullptr, 0, end_.get());
  for (const CUgraphNode& node : stale)
    driver().cuGraphRemoveDependencies(graph, &node, &end_node_, nullptr, 1);
  for (const CUgraphNode& node : before_end_)
    driver().cuGraphAddDependencies(graph, &node, &end_node_, nullptr, 1);
}

void Capture::wait() const { driver().cuEventSynchronize(end_.get()); }

void Capture::keep_orphans(std::vector<std::shared_ptr<Capture>> captures) {
  static std::mutex mutex;
  static auto& orphans = *new std::vector<std::shared_ptr<Capture>>;
  // What stays in `captures` is released after the lock, for a deleter may wait for Python's.
  const std::scoped_lock lock(mutex);
  captures = concatenated(std::move(captures), std::exchange(orphans, {}));
  std::ranges::remove_copy_if(captures, std::back_inserter(orphans), &Capture::is_graph_gone);
}

}  // namespace onnxfuse::backend::cuda
