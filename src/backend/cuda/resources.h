#pragma once

#include <deque>

#include "backend/cuda/workspace.h"
#include "backend/host_pool.h"

namespace onnxfuse::backend::cuda {

/// What the runs of one session on a GPU share. The GPU is current for every call.
class Resources {
 public:
  using Keepsakes = std::vector<std::shared_ptr<const void>>;

  Resources(const Gpu& gpu, FunctionCache& functions)
      : gpu(gpu), stream(make_stream(gpu)), functions_(functions) {}

  /// For the sole use of one run. First throws any fault that an earlier run has left.
  std::unique_ptr<Workspace> lease(CUstream run_stream);

  /// Takes a workspace back, and keeps `keepsakes` alive until `run` has passed.
  void retire(std::unique_ptr<Workspace> workspace, EventPtr run, Keepsakes keepsakes);

  /// The largest idle workspace, or a new one, for a run that a caller is capturing.
  std::unique_ptr<Workspace> lease_for_capture();

  /// Keeps all that a caller's graph refers to, for as long as the session lasts.
  void pin(std::unique_ptr<Workspace> workspace, Keepsakes keepsakes);

  /// The first reports nothing, and so suits a destructor.
  void wait_for_runs() noexcept;
  void synchronize();

  void release_memory();
  void add_to(Stats& stats) const;

  const Gpu& gpu;
  const Owned<CUstream> stream;
  const std::shared_ptr<DevicePool> device_pool = std::make_shared<DevicePool>();
  HostPool host_pool;
  std::atomic<int64_t> graph_replays = 0;

  /// The kernel that compares steering values under capture.
  const Function& steering_check();

 private:
  struct Pending {
    EventPtr run;
    Keepsakes keepsakes;
  };

  void throw_any_fault();

  FunctionCache& functions_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
  std::vector<std::unique_ptr<Workspace>> pinned_;
  Keepsakes pinned_keepsakes_;
  std::deque<Pending> pending_;
  FunctionPtr steering_check_;
};

}  // namespace onnxfuse::backend::cuda
