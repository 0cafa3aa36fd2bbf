#pragma once

#include <deque>

#include "backend/cuda/runtime/capture.h"
#include "backend/host_pool.h"

namespace onnxfuse::backend::cuda {

/// What the runs of one session on a GPU share. The GPU is current for every call.
class Resources {
 public:
  Resources(const Gpu& gpu, FunctionCache& functions, std::optional<int64_t> memory_limit)
      : gpu(gpu),
        stream(make_stream(gpu)),
        budget(memory_limit, [this] { drop_idle_memory(); }),
        functions_(functions) {}
  ~Resources();

  /// For the sole use of one run. First throws any fault that an earlier run has left.
  std::unique_ptr<Workspace> lease(const Event& run);

  /// Takes a workspace back, and keeps `owners` alive until `run` has passed.
  void retire(std::unique_ptr<Workspace> workspace, EventPtr run, Owners owners);

  /// The largest idle workspace, or a new one, for a run that a caller is capturing.
  std::unique_ptr<Workspace> lease_for_capture();

  /// What the session has in the graph that `stream` is capturing. A run takes it, and then gives
  /// it back.
  std::shared_ptr<Capture> lease_capture(CUstream stream);
  void retire(std::shared_ptr<Capture> capture);

  /// Waits for the runs that have been queued, and for the launches of callers' graphs.
  void synchronize();

  /// Drops what the GPU is done with, and throws any fault that it has found.
  void collect();

  void release_memory();
  void add_to(Stats& stats) const;

  const Gpu& gpu;
  const Owned<CUstream> stream;
  const MemoryBudget budget;
  const std::shared_ptr<DevicePool> device_pool = std::make_shared<DevicePool>();
  HostPool host_pool;
  std::atomic<int64_t> graph_replays = 0;

  /// The kernel that compares steering values under capture.
  FunctionPtr steering_check();

 private:
  struct Pending {
    EventPtr run;
    Owners owners;
  };

  void drop_idle_memory();

  template <typename Visit>
  void for_each_workspace(Visit visit) const;

  FunctionCache& functions_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
  std::deque<Pending> pending_;
  std::vector<std::shared_ptr<Capture>> captures_;
  FunctionPtr steering_check_;
};

}  // namespace onnxfuse::backend::cuda
