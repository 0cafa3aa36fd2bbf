#pragma once

#include <mutex>

namespace onnxfuse {

/// Makes a `fork` in another thread wait until the scope ends. A child has only the thread that
/// forked, so whatever another thread had locked or half made would stay so for ever.
class ForkGuard {
 public:
  ForkGuard() { enter(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { leave(); }

  static void enter();
  static void leave();
};

/// A mutex that no child inherits locked. Its holder must not call back into the application, which
/// may be waiting in `fork` with a lock of its own, such as Python's.
class Mutex {
 public:
  void lock() {
    ForkGuard::enter();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkGuard::leave();
  }

 private:
  std::mutex mutex_;
};

/// Differs between a process and each of its descendants, and takes no system call.
int fork_depth();

}  // namespace onnxfuse
