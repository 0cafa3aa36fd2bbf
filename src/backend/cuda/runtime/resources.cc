#include "backend/cuda/runtime/resources.h"

#include "backend/cuda/device_code.h"
#include "backend/cuda/driver/quarantine.h"

namespace onnxfuse::backend::cuda {
namespace {

// Runs on different streams overlap only if their workspaces differ, but each takes memory.
constexpr size_t kMostBusyWorkspaces = 4;

}  // namespace

Resources::~Resources() {
  for (const Pending& each : pending_) each.run->wait();
  for (const std::unique_ptr<Workspace>& workspace : idle_) workspace->wait();
  Capture::keep_orphans(std::move(captures_));
}

template <typename Visit>
void Resources::for_each_workspace(Visit visit) const {
  for (const std::unique_ptr<Workspace>& workspace : idle_) visit(*workspace);
  for (const std::shared_ptr<Capture>& capture : captures_) {
    for (const std::unique_ptr<Workspace>& workspace : capture->workspaces) visit(*workspace);
  }
}

void Resources::collect() {
  // Released after the lock, for an owner's deleter may wait for Python's.
  std::vector<Owners> done;
  const std::scoped_lock lock(mutex_);
  for (; !pending_.empty() && pending_.front().run->has_passed(); pending_.pop_front()) {
    done.push_back(std::move(pending_.front().owners));
  }
  std::erase_if(captures_, [&](const std::shared_ptr<Capture>& capture) {
    if (!capture->is_graph_gone()) return false;
    done.push_back(std::move(capture->owners));
    std::ranges::move(capture->workspaces, std::back_inserter(idle_));
    return true;
  });
  for_each_workspace([](Workspace& workspace) {
    if (workspace.has_fault()) workspace.throw_fault();
  });
}

std::unique_ptr<Workspace> Resources::lease(const Event& run) {
  collect();
  const std::scoped_lock lock(mutex_);
  const auto newest_first = idle_ | std::views::reverse;
  const auto ready =
      std::ranges::find_if(newest_first, [&](const auto& each) { return each->is_ready_for(run); });
  if (ready == newest_first.end() && idle_.size() < kMostBusyWorkspaces) {
    return std::make_unique<Workspace>(gpu, run.stream(), budget);
  }
  const auto chosen = ready == newest_first.end() ? idle_.begin() : std::next(ready).base();
  std::unique_ptr<Workspace> workspace = std::move(*chosen);
  idle_.erase(chosen);
  return workspace;
}

void Resources::retire(std::unique_ptr<Workspace> workspace, EventPtr run, Owners owners) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(workspace));
  if (!owners.empty()) pending_.push_back({std::move(run), std::move(owners)});
}

std::unique_ptr<Workspace> Resources::lease_for_capture() {
  collect();
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) {
    auto workspace = std::make_unique<Workspace>(gpu, stream.get(), budget);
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

std::shared_ptr<Capture> Resources::lease_capture(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(
      captures_, [&](const auto& each) { return each->is_continued_by(stream); });
  if (found == captures_.end()) return std::make_shared<Capture>(gpu, stream);
  std::shared_ptr<Capture> capture = std::move(*found);
  captures_.erase(found);
  return capture;
}

void Resources::retire(std::shared_ptr<Capture> capture) {
  const std::scoped_lock lock(mutex_);
  captures_.push_back(std::move(capture));
}

// The runs stay listed while it waits, for another thread may have to wait for them too.
void Resources::synchronize() {
  std::vector<EventPtr> runs;
  std::vector<std::shared_ptr<Capture>> captures;
  {
    const std::scoped_lock lock(mutex_);
    runs = map_to_vector(pending_, std::mem_fn(&Pending::run));
    captures = captures_;
  }
  for (const EventPtr& run : runs) run->wait();
  for (const std::shared_ptr<Capture>& capture : captures) capture->wait();
  check(driver().cuStreamSynchronize(stream.get()), "running on the GPU");
  collect();
}

void Resources::drop_idle_memory() {
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(idle_, [](const auto& workspace) {
      return workspace->is_idle() && !workspace->has_fault();
    });
  }
  Quarantine::of(gpu).clear();
  device_pool->clear();
}

void Resources::release_memory() {
  synchronize();
  Capture::keep_orphans({});
  drop_idle_memory();
  host_pool.clear();
  gpu.trim();
}

void Resources::add_to(Stats& stats) const {
  stats.graph_replays += graph_replays;
  stats.pool_bytes += device_pool->idle_bytes() + host_pool.idle_bytes();
  const std::scoped_lock lock(mutex_);
  for_each_workspace(
      [&](const Workspace& workspace) { stats.workspace_bytes += workspace.bytes(); });
}

FunctionPtr Resources::steering_check() {
  const std::scoped_lock lock(mutex_);
  if (!steering_check_) steering_check_ = functions_.get(std::string(device_code::steering));
  functions_.load(gpu, {steering_check_.get()});
  return steering_check_;
}

}  // namespace onnxfuse::backend::cuda
