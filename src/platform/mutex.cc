#include "platform/mutex.h"

#include <pthread.h>

namespace onnxfuse {
namespace {

// Guards are its readers, and `fork` its writer, which busy threads must not starve.
constexpr pthread_rwlock_t kOpenGate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = kOpenGate;
thread_local int guards_held = 0;
int forks = 0;

void begin_child() {
  gate = kOpenGate;
  ++forks;
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { pthread_rwlock_wrlock(&gate); }, [] { pthread_rwlock_unlock(&gate); },
                 begin_child);
}

}  // namespace

void ForkGuard::enter() {
  if (guards_held++ == 0) pthread_rwlock_rdlock(&gate);
}

void ForkGuard::leave() {
  if (--guards_held == 0) pthread_rwlock_unlock(&gate);
}

int fork_depth() { return forks; }

}  // namespace onnxfuse
