#pragma once

#include <variant>

#include "backend/binding.h"
#include "backend/cuda/runtime/parameters.h"
#include "backend/cuda/runtime/queue.h"

namespace onnxfuse::backend::cuda {

/// A binding on one workspace, as CUDA graphs. Inputs and outputs may be anywhere on each run: the
/// few of our kernels that touch them have their arguments replaced in the graph, and a library
/// call that does, whose arguments we cannot see, is issued between two graphs.
class Replay {
 public:
  /// Records on `stream`, which nobody else uses. Nothing is run.
  Replay(const Gpu& gpu, CUstream stream, std::byte* control, const Binding& binding,
         std::span<const Address> externals, Address arena);

  void launch(CUstream stream, std::span<const Address> externals);

 private:
  class Recorder;

  /// An address as an offset into an input or output, or else from null.
  struct Relative {
    int external;
    int64_t offset;

    uint64_t resolve(std::span<const Address> externals) const;
  };

  struct NodeUpdate {
    CUgraphNode node;
    CUDA_KERNEL_NODE_PARAMS kernel;
    Parameters parameters;
    std::vector<std::pair<int, Relative>> moving;  // By position among the parameters.
  };

  struct Graph {
    Owned<CUgraph> graph;  // Which the updates' nodes belong to.
    Owned<CUgraphExec> executable;
    std::vector<NodeUpdate> updates;
  };

  struct Outside {
    const LibraryCall* callee;
    std::vector<Relative> addresses;
  };

  std::vector<std::variant<Graph, Outside>> parts_;
};

}  // namespace onnxfuse::backend::cuda
