#include "backend/cuda/resources.h"

#include "backend/cuda/device_code.h"

namespace onnxfuse::backend::cuda {
namespace {

// Runs on different streams overlap only if their workspaces differ, but each takes memory.
constexpr size_t kMostBusyWorkspaces = 4;

}  // namespace

void Resources::throw_any_fault() {
  for (const auto* workspaces : {&idle_, &pinned_}) {
    for (const std::unique_ptr<Workspace>& workspace : *workspaces) {
      if (workspace->has_fault()) workspace->throw_fault();
    }
  }
}

std::unique_ptr<Workspace> Resources::lease(CUstream run_stream) {
  // Released after the lock, for a keepsake's deleter may wait for Python's.
  std::vector<Keepsakes> done;
  const std::scoped_lock lock(mutex_);
  for (; !pending_.empty() && pending_.front().run->has_passed(); pending_.pop_front()) {
    done.push_back(std::move(pending_.front().keepsakes));
  }
  throw_any_fault();
  const auto newest_first = idle_ | std::views::reverse;
  const auto ready = std::ranges::find_if(
      newest_first, [&](const auto& each) { return each->follows(run_stream); });
  if (ready == newest_first.end() && idle_.size() < kMostBusyWorkspaces) {
    return std::make_unique<Workspace>(gpu, run_stream);
  }
  const auto chosen = ready == newest_first.end() ? idle_.begin() : std::next(ready).base();
  std::unique_ptr<Workspace> workspace = std::move(*chosen);
  idle_.erase(chosen);
  return workspace;
}

void Resources::retire(std::unique_ptr<Workspace> workspace, EventPtr run, Keepsakes keepsakes) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(workspace));
  if (!keepsakes.empty()) pending_.push_back({std::move(run), std::move(keepsakes)});
}

std::unique_ptr<Workspace> Resources::lease_for_capture() {
  const std::scoped_lock lock(mutex_);
  throw_any_fault();
  if (idle_.empty()) {
    auto workspace = std::make_unique<Workspace>(gpu, stream.get());
    check(driver().cuStreamSynchronize(stream.get()), "making a workspace");
    return workspace;
  }
  const auto largest = std::ranges::max_element(idle_, {}, &Workspace::bytes);
  std::unique_ptr<Workspace> workspace = std::move(*largest);
  idle_.erase(largest);
  // The caller's graph cannot be ordered after earlier runs, which as a rule are long done.
  workspace->wait();
  return workspace;
}

void Resources::pin(std::unique_ptr<Workspace> workspace, Keepsakes keepsakes) {
  const std::scoped_lock lock(mutex_);
  (keepsakes.empty() ? idle_ : pinned_).push_back(std::move(workspace));
  pinned_keepsakes_ = concatenated(std::move(pinned_keepsakes_), keepsakes);
}

void Resources::wait_for_runs() noexcept {
  std::deque<Pending> pending;
  bool has_captures = false;
  {
    const std::scoped_lock lock(mutex_);
    pending.swap(pending_);
    has_captures = !pinned_.empty();
  }
  // A caller's graph may be running on any stream.
  if (has_captures) driver().cuCtxSynchronize();
  for (const Pending& each : pending) each.run->wait();
}

void Resources::synchronize() {
  wait_for_runs();
  check(driver().cuStreamSynchronize(stream.get()), "running on the GPU");
  const std::scoped_lock lock(mutex_);
  throw_any_fault();
}

void Resources::release_memory() {
  synchronize();
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(idle_, [](const auto& workspace) {
      return workspace->follows(nullptr) && !workspace->has_fault();
    });
  }
  device_pool->clear();
  host_pool.clear();
  gpu.trim();
}

void Resources::add_to(Stats& stats) const {
  stats.graph_replays += graph_replays;
  stats.pool_bytes += device_pool->idle_bytes() + host_pool.idle_bytes();
  const std::scoped_lock lock(mutex_);
  for (const auto* workspaces : {&idle_, &pinned_}) {
    for (const std::unique_ptr<Workspace>& workspace : *workspaces)
      stats.workspace_bytes += workspace->bytes();
  }
}

const Function& Resources::steering_check() {
  const std::scoped_lock lock(mutex_);
  if (!steering_check_) steering_check_ = functions_.get(std::string(device_code::steering));
  functions_.load(gpu, {steering_check_.get()});
  return *steering_check_;
}

}  // namespace onnxfuse::backend::cuda
