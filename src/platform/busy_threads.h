#pragma once

namespace onnxfuse {

/// Counts the calling thread, until the scope ends, among those of the process that want a core.
/// Scopes may nest.
class BusyThread {
 public:
  BusyThread();
  BusyThread(const BusyThread&) = delete;
  BusyThread& operator=(const BusyThread&) = delete;
  ~BusyThread();

  /// Leaves a busy thread out of the count while it sleeps.
  class Asleep {
   public:
    Asleep();
    Asleep(const Asleep&) = delete;
    Asleep& operator=(const Asleep&) = delete;
    ~Asleep();
  };

  static int count();

  /// Whether there are more of them than cores, so that one that spins keeps another from its work.
  static bool is_crowded();
};

}  // namespace onnxfuse
