#pragma once

#include "backend/cuda/runtime/workspace.h"

namespace onnxfuse::backend::cuda {

/// Whatever has to outlast some work on the GPU.
using Owners = std::vector<std::shared_ptr<const void>>;

/// All that a run left in a graph of the caller's. It is needed as long as that graph, or any
/// instance or launch of it, exists: which may be longer than the session.
class Capture {
 public:
  /// `stream` is being captured.
  Capture(const Gpu& gpu, CUstream stream);

  /// Adds a node to the graph, after the run's last, for `wait` to watch.
  void mark_end(CUstream stream) const;

  /// For the launches of the graph so far.
  void wait() const;

  bool is_graph_gone() const { return is_graph_gone_->load(std::memory_order_acquire); }

  /// Takes over those of a session that closes, and frees those of any that are no longer needed.
  static void keep_orphans(std::vector<std::shared_ptr<Capture>> captures);

  std::vector<std::unique_ptr<Workspace>> workspaces;
  Owners owners;

 private:
  Owned<CUevent> end_;
  std::shared_ptr<std::atomic<bool>> is_graph_gone_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace onnxfuse::backend::cuda
