#include "platform/busy_threads.h"

#include <pthread.h>

#include <atomic>

#include "platform/cores.h"

namespace onnxfuse {
namespace {

std::atomic<int> busy_threads = 0;
std::atomic<int> known_cores = 0;
thread_local int busy_scopes = 0;

// A child has only the thread that forked, and may be given other cores.
[[gnu::constructor]] void recount_in_children() {
  pthread_atfork(nullptr, nullptr, [] {
    busy_threads = busy_scopes > 0 ? 1 : 0;
    known_cores = 0;
  });
}

}  // namespace

BusyThread::BusyThread() {
  if (busy_scopes++ == 0) ++busy_threads;
}

BusyThread::~BusyThread() {
  if (--busy_scopes == 0) --busy_threads;
}

BusyThread::Asleep::Asleep() { --busy_threads; }
BusyThread::Asleep::~Asleep() { ++busy_threads; }

bool BusyThread::is_crowded() {
  if (known_cores.load(std::memory_order_relaxed) == 0) known_cores = available_cores();
  return count() > known_cores.load(std::memory_order_relaxed);
}

int BusyThread::count() { return busy_threads.load(std::memory_order_relaxed); }

}  // namespace onnxfuse
