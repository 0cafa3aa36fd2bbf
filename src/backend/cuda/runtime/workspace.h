#pragma once

#include "backend/cuda/driver/memory.h"
#include "backend/cuda/runtime/prelude/abi.cuh"
#include "backend/cuda/runtime/replay.h"

namespace onnxfuse::backend::cuda {

/// What one run at a time needs besides its tensors: the arena, the word in which kernels report
/// faults, and the graphs that were recorded on these. It is used in the order of events.
class Workspace {
 public:
  /// Usable in the order of `stream`.
  Workspace(const Gpu& gpu, CUstream stream, const MemoryBudget& budget);

  int64_t bytes() const { return arena_.bytes + control_.bytes; }
  bool fits(int64_t arena_bytes) const { return arena_bytes <= arena_.bytes; }
  std::byte* control() const { return control_.data; }

  /// Orders a run after those before it, and its memory's release after the run.
  void begin(const EventPtr& run);

  /// Waits on the host for the runs so far.
  void wait() const;

  /// Whether the runs so far have passed.
  bool is_idle() const;

  /// Whether they have, or were on the stream of `next`, which would therefore wait for nothing.
  bool is_ready_for(const Event& next) const;

  /// Grows the arena if need be, in the order of `stream`. `run` is null under a caller's capture.
  Address arena(int64_t bytes, CUstream stream, const EventPtr& run);

  /// The binding as CUDA graphs, from its second run on; null on its first.
  Replay* replay_of(const std::shared_ptr<const Binding>& binding,
                    std::span<const Address> externals);

  bool has_fault() const;

  /// Throws the fault that a kernel has reported, and clears it.
  [[noreturn]] void throw_fault();

 private:
  struct Recording {
    std::weak_ptr<const Binding> binding;
    std::optional<Replay> replay;
  };

  const Gpu& gpu_;
  const MemoryBudget& budget_;  // Of the session, which lasts as long as the arena may grow.
  std::shared_ptr<FaultRecord> fault_;
  DeviceBlock control_;
  DeviceBlock arena_;
  Owned<CUstream> recording_stream_;
  std::map<const Binding*, Recording> recordings_;
};

}  // namespace onnxfuse::backend::cuda
