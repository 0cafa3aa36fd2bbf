#pragma once

#include "runtime/session/stage.h"

namespace onnxfuse::runtime {

/// Binds plans at sizes that no run has had yet, in the background, so that the back end can
/// compile the kernels for those ahead of need.
class Scout {
 public:
  explicit Scout(backend::Backend& backend);
  Scout(const Scout&) = delete;
  Scout& operator=(const Scout&) = delete;
  ~Scout();

  /// Starts from the sizes and alignments of a run. A stage is explored only once.
  void explore(const std::shared_ptr<CompiledStage>& stage, const ir::Sizes& sizes,
               std::span<const int> alignments);

 private:
  struct Camp;

  std::shared_ptr<Camp> camp_;
};

}  // namespace onnxfuse::runtime
