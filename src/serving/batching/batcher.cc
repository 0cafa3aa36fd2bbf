// The threads of a batcher. Each takes an idle runner and a batch, runs it, gives the runner back,
// and only then hands out the answers, so that a slow callback does not keep the device idle.

#include "onnxfuse/batcher.h"

#include <condition_variable>
#include <future>
#include <thread>

#include "core/limits.h"
#include "core/storage.h"
#include "core/util.h"
#include "runtime/session/api.h"
#include "serving/batching/batch_runner.h"
#include "serving/batching/queue.h"
#include "serving/batching/rules.h"

namespace onnxfuse {
namespace {

using batching::BatchRunner;
using batching::RequestPtr;

// How much padding a batch may have. Padding that is skipped is still filled and copied.
constexpr double kGrowthIfComputed = 1.25;
constexpr double kGrowthIfSkipped = 16;

// One run fills the CPU. On a GPU, one batch is copied, joined and cut while another runs.
int count_runners(Device device) { return device.is_cpu() ? 1 : 2; }

int64_t positive(const char* name, int64_t value) {
  if (value < 1) fail<InputError>("{} is {}; give a positive integer", name, value);
  return value;
}

batching::Bounds bounds_for(const runtime::SessionCore& session, const BatcherOptions& options) {
  const bool is_cpu = session.backend().device().is_cpu();
  // A run has a fixed cost, which is about that of these positions.
  const int64_t free_positions = is_cpu ? 128 : 4096;
  return {.rows = positive("max_batch", options.max_batch.value_or(is_cpu ? 32 : 256)),
          .positions = positive("max_positions", options.max_positions.value_or(limits::kElements)),
          .growth = session.options().skip_padding.empty() ? kGrowthIfComputed : kGrowthIfSkipped,
          .free_positions = free_positions};
}

Tensor own_host_copy(const Tensor& tensor) {
  return tensor.device().is_cpu() ? tensor.clone() : tensor.to(Device::cpu());
}

// The batcher whose callbacks this thread may be in.
thread_local const void* working_for = nullptr;

class WorkingFor {
 public:
  explicit WorkingFor(const void* batcher) : outer_(std::exchange(working_for, batcher)) {}
  WorkingFor(const WorkingFor&) = delete;
  WorkingFor& operator=(const WorkingFor&) = delete;
  ~WorkingFor() { working_for = outer_; }

 private:
  const void* outer_;
};

}  // namespace

struct [[gnu::visibility("hidden")]] Answer::Impl : batching::Request {
  std::weak_ptr<Batcher::Impl> batcher;
  std::promise<void> ready;
  std::shared_future<void> is_ready = ready.get_future();
};

class [[gnu::visibility("hidden")]] Batcher::Impl : public std::enable_shared_from_this<Impl> {
 public:
  Impl(std::shared_ptr<runtime::SessionCore> session, const BatcherOptions& options)
      : session_(std::move(session)),
        rules_(session_->script(), options.pad),
        bounds_(bounds_for(*session_, options)),
        max_queue_(positive("max_queue", options.max_queue)),
        on_ready_(options.on_ready) {
    const Device device = session_->backend().device();
    for (int i = 0; i < count_runners(device); ++i) {
      idle_.push_back(&runners_.emplace_back(*session_, bounds_,
                                             options.round_sizes.value_or(!device.is_cpu())));
    }
  }

  // A child has none of the threads, and the lock may have been held when it was forked.
  bool is_inherited() const { return fork_depth() != made_at_; }

  void start() {
    for (size_t i = 0; i <= runners_.size(); ++i)
      threads_.emplace_back([self = shared_from_this()] { self->serve(); });
  }

  void accept(const std::shared_ptr<Answer::Impl>& request) {
    refuse_if_inherited();
    request->batcher = weak_from_this();
    rules_.classify(*request);
    std::unique_lock lock(mutex_);
    if (is_closed_) fail<Error>("the batcher is closed");
    if (std::ssize(queue_) >= max_queue_) {
      ++stats_.refused;
      fail<QueueFullError>("{} requests are waiting, which is max_queue; try again later",
                           max_queue_);
    }
    queue_.push_back(request);
    ++stats_.accepted;
    ++unanswered_;
    if (request->options.deadline) earliest_ = std::min(earliest_, *request->options.deadline);
    // Whoever takes a batch wakes another thread for what is left.
    const bool wakes = queue_.size() == 1 && !idle_.empty();
    lock.unlock();
    if (wakes) has_work_.notify_one();
  }

  void hasten(const RequestPtr& request, const std::function<void()>& poll) {
    std::unique_lock lock(mutex_);
    if (idle_.empty() || queue_.size() != 1 || queue_.front() != request) return;
    take_turn(lock, poll);
  }

  void cancel(const RequestPtr& request) {
    std::unique_lock lock(mutex_);
    request->is_cancelled = true;
    if (std::erase(queue_, request) > 0) hand_out({request}, lock);
  }

  void close() {
    if (is_inherited()) return;
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    has_work_.notify_all();
    if (working_for == this) return;
    is_drained_.wait(lock, [&] { return unanswered_ == 0; });
    std::vector<std::thread> threads = std::exchange(threads_, {});
    lock.unlock();
    for (std::thread& thread : threads) thread.join();
  }

  // For those that `close` could not wait for. They keep the batcher until they end.
  void detach_threads() {
    const std::scoped_lock lock(mutex_);
    for (std::thread& thread : std::exchange(threads_, {})) thread.detach();
  }

  BatcherStats stats() const {
    refuse_if_inherited();
    const std::scoped_lock lock(mutex_);
    BatcherStats stats = stats_;
    stats.waiting = std::ssize(queue_);
    return stats;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void refuse_if_inherited() const {
    if (is_inherited())
      fail<Error>("the batcher was made before a fork; make another in the child");
  }

  bool can_run() const { return !queue_.empty() && !idle_.empty(); }
  bool has_ended() const { return is_closed_ && unanswered_ == 0; }

  void serve() {
    for (Lock lock(mutex_);;) {
      has_work_.wait(lock, [&] { return can_run() || has_ended(); });
      if (has_ended()) return;
      earliest_ <= Deadline::clock::now() ? drop_late(lock) : take_turn(lock, {});
    }
  }

  void drop_late(Lock& lock) {
    std::vector<RequestPtr> late = batching::take_late(queue_);
    earliest_ = Deadline::max();
    for (const RequestPtr& request : queue_)
      earliest_ = std::min(earliest_, request->options.deadline.value_or(earliest_));
    if (can_run()) has_work_.notify_one();
    hand_out(late, lock);
  }

  // What a caller's `poll` throws is no fault of the request's, so that goes back to waiting.
  void take_turn(Lock& lock, const std::function<void()>& poll) {
    const WorkingFor scope(this);
    const std::vector<RequestPtr> batch = batching::take_batch(queue_, bounds_);
    BatchRunner* const runner = idle_.back();
    idle_.pop_back();
    if (can_run()) has_work_.notify_one();
    lock.unlock();
    std::exception_ptr failure;
    BatchRunner::Tally tally;
    try {
      tally = runner->run(batch, poll);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    lock.lock();
    idle_.push_back(runner);
    if (failure && poll) queue_.push_front(batch[0]);
    if (can_run()) has_work_.notify_one();
    if (failure && poll) std::rethrow_exception(failure);
    for (const RequestPtr& request : batch) request->error = failure ? failure : request->error;
    stats_.batches += tally.batches;
    stats_.largest_batch = std::max(stats_.largest_batch, tally.largest);
    hand_out(batch, lock);
  }

  void count(batching::Request& request) {
    if (request.is_cancelled) request.error = request.reason_to_drop({});
    if (!request.error) return void(++stats_.answered);
    try {
      std::rethrow_exception(request.error);
    } catch (const CancelledError&) {
      ++stats_.cancelled;
    } catch (const std::exception&) {
      ++stats_.failed;
    }
  }

  void hand_out(const std::vector<RequestPtr>& requests, Lock& lock) {
    const WorkingFor scope(this);
    for (const RequestPtr& request : requests) count(*request);
    lock.unlock();
    const std::vector<Answer> answers = map_to_vector(requests, [](const RequestPtr& request) {
      auto own = std::static_pointer_cast<Answer::Impl>(request);
      own->feeds.clear();
      own->ready.set_value();
      return Answer(std::move(own));
    });
    try {
      if (on_ready_ && !answers.empty()) on_ready_(answers);
    } catch (const std::exception& error) {
      session_->log()(LogLevel::Warning, "a batcher's on_ready failed: {}", error.what());
    }
    lock.lock();
    unanswered_ -= std::ssize(requests);
    if (!has_ended()) return;
    has_work_.notify_all();
    is_drained_.notify_all();
  }

  const std::shared_ptr<runtime::SessionCore> session_;
  const batching::Rules rules_;
  const batching::Bounds bounds_;
  const int64_t max_queue_;
  const decltype(BatcherOptions::on_ready) on_ready_;
  const int made_at_ = fork_depth();
  std::deque<BatchRunner> runners_;

  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable is_drained_;
  std::vector<std::thread> threads_;
  std::vector<BatchRunner*> idle_;
  batching::Queue queue_;
  Deadline earliest_ = Deadline::max();  // No request in the queue has an earlier one.
  int64_t unanswered_ = 0;
  bool is_closed_ = false;
  BatcherStats stats_;
};

Batcher::Batcher(const Session& session, const BatcherOptions& options)
    : impl_(std::make_shared<Impl>(session.impl_, options)) {
  try {
    impl_->start();
  } catch (const std::system_error& error) {
    impl_->close();
    fail<Error>("cannot start the batcher's threads: {}", error.what());
  }
}

Batcher::~Batcher() {
  if (!impl_ || impl_->is_inherited()) return;
  impl_->close();
  impl_->detach_threads();
}

Answer Batcher::submit(const Feeds& feeds, RequestOptions options) const {
  auto request = std::make_shared<Answer::Impl>();
  for (const auto& [name, tensor] : feeds)
    request->feeds.emplace_hint(request->feeds.end(), name, own_host_copy(tensor));
  request->options = std::move(options);
  impl_->accept(request);
  return Answer(std::move(request));
}

void Batcher::close() const { impl_->close(); }
BatcherStats Batcher::stats() const { return impl_->stats(); }

std::vector<Tensor> Answer::get() const {
  if (!wait_for({})) hasten();
  impl_->is_ready.wait();
  if (impl_->error) std::rethrow_exception(impl_->error);
  return impl_->results;
}

bool Answer::wait_for(std::chrono::nanoseconds time) const {
  return impl_->is_ready.wait_for(time) == std::future_status::ready;
}

void Answer::hasten(const std::function<void()>& poll) const {
  const auto batcher = impl_->batcher.lock();
  if (batcher && !batcher->is_inherited()) batcher->hasten(impl_, poll);
}

void Answer::cancel() const {
  const auto batcher = impl_->batcher.lock();
  if (batcher && !batcher->is_inherited()) batcher->cancel(impl_);
}

uintptr_t Answer::tag() const { return impl_->options.tag; }

std::vector<std::pair<const char*, int64_t>> BatcherStats::fields() const {
  return {{"accepted", accepted},   {"refused", refused},
          {"answered", answered},   {"failed", failed},
          {"cancelled", cancelled}, {"waiting", waiting},
          {"batches", batches},     {"largest_batch", largest_batch}};
}

}  // namespace onnxfuse
