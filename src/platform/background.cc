#include "platform/background.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "platform/cores.h"
#include "platform/mutex.h"

namespace onnxfuse {
namespace {

// The C library of the oldest Linux that we support has no function for it.
pid_t thread_number() { return static_cast<pid_t>(syscall(SYS_gettid)); }

constexpr int kNiceness = 10;

std::atomic<bool> has_begun_to_exit = false;

class Background {
 public:
  /// A child of `fork` has none of its parent's threads, and so starts afresh.
  static Background& instance() {
    static Mutex mutex;
    static Background* current = nullptr;
    const std::scoped_lock lock(mutex);
    if (current == nullptr || current->depth_ != fork_depth()) current = new Background;
    return *current;
  }

  void add(std::function<void()> job) {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
    if (threads_ >= most_threads_) return;
    try {
      std::thread([this] { work(); }).detach();
      ++threads_;
    } catch (const std::system_error&) {
      jobs_.pop_back();
    }
  }

  void await_end() {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return threads_ == 0; });
  }

 private:
  void work() {
    setpriority(PRIO_PROCESS, thread_number(),
                std::max(kNiceness, getpriority(PRIO_PROCESS, thread_number())));
    while (const std::function<void()> job = take()) {
      try {
        job();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whoever needs it retries.
      }
    }
  }

  std::function<void()> take() {
    const std::scoped_lock lock(mutex_);
    if (jobs_.empty() || is_exiting()) {
      --threads_;
      ended_.notify_all();
      return {};
    }
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    return job;
  }

  const int depth_ = fork_depth();
  const int most_threads_ = std::max(available_cores() - 1, 1);
  std::mutex mutex_;
  std::condition_variable ended_;
  std::deque<std::function<void()>> jobs_;
  int threads_ = 0;
};

struct ExitBarrier {
  ~ExitBarrier() {
    has_begun_to_exit = true;
    Background::instance().await_end();
  }
};

}  // namespace

void run_in_background(std::function<void()> job) {
  static const ExitBarrier kAmongStatics;
  // The main thread's own objects end before any static does, even one that a job makes later.
  if (thread_number() == getpid()) thread_local const ExitBarrier kBeforeStatics;
  Background::instance().add(std::move(job));
}

bool is_exiting() { return has_begun_to_exit; }

}  // namespace onnxfuse
