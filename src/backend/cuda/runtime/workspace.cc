#include "backend/cuda/runtime/workspace.h"

#include "ir/evaluate.h"

namespace onnxfuse::backend::cuda {

Workspace::Workspace(const Gpu& gpu, CUstream stream, const MemoryBudget& budget)
    : gpu_(gpu), budget_(budget), control_(gpu, sizeof(Control), stream) {
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, sizeof(FaultRecord), CU_MEMHOSTALLOC_DEVICEMAP),
        "allocating pinned memory");
  fault_ = {own(gpu, memory, driver().cuMemFreeHost), new (memory) FaultRecord{}};
  const FaultRecord* const fault = fault_.get();
  check(driver().cuMemsetD32Async(to_handle(control_.data), 0, control_.bytes / 4, stream),
        "clearing memory");
  copy_async(control_.data + offsetof(Control, fault), static_cast<const void*>(&fault),
             sizeof(void*), stream);
}

void Workspace::begin(const EventPtr& run) {
  for (const EventPtr& earlier : control_.users) earlier->order(*run);
  control_.users.assign(1, run);
  arena_.users.assign(1, run);
}

void Workspace::wait() const {
  for (const EventPtr& run : control_.users) run->wait();
}

bool Workspace::is_idle() const { return std::ranges::all_of(control_.users, &Event::has_passed); }

bool Workspace::is_ready_for(const Event& next) const {
  return std::ranges::all_of(control_.users, [&](const EventPtr& run) {
    return run->shares_stream(next) || run->has_passed();
  });
}

Address Workspace::arena(int64_t bytes, CUstream stream, const EventPtr& run) {
  if (bytes > arena_.bytes) {
    recordings_.clear();
    arena_ = DeviceBlock();
    // A little to spare, for each new arena means new graphs.
    bytes += bytes / 8;
    arena_ = DeviceBlock(gpu_, bytes, stream, budget_.charge(bytes, "an arena"));
    if (run) arena_.add_user(run);
  }
  return {arena_.data};
}

Replay* Workspace::replay_of(const std::shared_ptr<const Binding>& binding,
                             std::span<const Address> externals) {
  const auto found = recordings_.find(binding.get());
  if (found == recordings_.end() || found->second.binding.expired()) {
    // Destroying a graph is slow, so that is left to a run that makes another.
    std::erase_if(recordings_, [](const auto& entry) {
      return entry.second.binding.expired() && !entry.second.replay;
    });
    recordings_.erase(binding.get());
    recordings_[binding.get()].binding = binding;
    return nullptr;
  }
  std::optional<Replay>& replay = found->second.replay;
  if (!replay) {
    std::erase_if(recordings_, [](const auto& entry) { return entry.second.binding.expired(); });
    if (!recording_stream_) recording_stream_ = make_stream(gpu_);
    replay.emplace(gpu_, recording_stream_.get(), control_.data, *binding, externals,
                   Address{arena_.data});
  }
  return &*replay;
}

bool Workspace::has_fault() const {
  return std::atomic_ref(fault_->is_set).load(std::memory_order_acquire) != 0;
}

void Workspace::throw_fault() {
  wait();
  const FaultRecord fault = std::exchange(*fault_, {});
  check(driver().cuMemsetD32Async(to_handle(control_.data + offsetof(Control, has_faulted)), 0, 1,
                                  CU_STREAM_PER_THREAD),
        "clearing a fault");
  check(driver().cuStreamSynchronize(CU_STREAM_PER_THREAD), "clearing a fault");
  if (fault.extent < 0) throw SteeringFault{fault.origin};
  throw ir::IndexFault{fault.origin, fault.index, fault.lowest, fault.extent};
}

}  // namespace onnxfuse::backend::cuda
