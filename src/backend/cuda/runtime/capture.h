#pragma once

#include "backend/cuda/runtime/workspace.h"

namespace onnxfuse::backend::cuda {

/// Whatever has to outlast some work on the GPU.
using Owners = std::vector<std::shared_ptr<const void>>;

/// All that the runs on one stream left in a graph of the caller's. It is needed as long as that
/// graph, or any instance or launch of it, exists: which may be longer than the session.
class Capture {
 public:
  /// `stream` is being captured.
  Capture(const Gpu& gpu, CUstream stream);

  /// Whether a run on `stream` would now join the same graph.
  bool is_continued_by(CUstream stream) const;

  /// Has `wait` watch all that the stream has captured so far.
  void mark_end();

  /// For the launches of the graph so far.
  void wait() const;

  bool is_graph_gone() const { return is_graph_gone_->load(std::memory_order_acquire); }

  /// Takes over those of a session that closes, and frees those of any that are no longer needed.
  static void keep_orphans(std::vector<std::shared_ptr<Capture>> captures);

  std::vector<std::unique_ptr<Workspace>> workspaces;
  Owners owners;

 private:
  CUstream stream_;
  cuuint64_t id_ = 0;
  Owned<CUevent> end_;
  CUgraphNode end_node_ = nullptr;
  std::vector<CUgraphNode> before_end_;
  std::shared_ptr<std::atomic<bool>> is_graph_gone_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace onnxfuse::backend::cuda
