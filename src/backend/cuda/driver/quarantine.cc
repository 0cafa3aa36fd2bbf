#include "backend/cuda/driver/quarantine.h"

#include <map>

#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

// Well above what a loop holds from one trip to the next, for clearing drains the GPU.
constexpr size_t kMostQuarantinedBlocks = 1024;
constexpr int64_t kQuarantinesPerMemory = 64;

}  // namespace

Quarantine& Quarantine::of(const Gpu& gpu) {
  static std::mutex mutex;
  // Never destroyed, for tensors may be released while the process exits.
  static auto& all = *new std::map<const Gpu*, Quarantine>;
  const std::scoped_lock lock(mutex);
  return all.try_emplace(&gpu, gpu).first->second;
}

void Quarantine::admit(DeviceBlock block, std::weak_ptr<DevicePool> pool,
                       std::vector<StreamId> readers) {
  const std::scoped_lock lock(mutex_);
  bytes_ += block.bytes;
  entries_.push_back({std::move(block), std::move(pool), std::move(readers)});
}

void Quarantine::meet(CUstream stream) {
  std::vector<Entry> cleared;
  {
    const std::scoped_lock lock(mutex_);
    if (entries_.empty()) return;
    const StreamId id = identify(stream);
    EventPtr now;
    for (Entry& entry : entries_) {
      if (!contains(entry.readers, id)) continue;
      if (!now) (now = std::make_shared<Event>(gpu_, stream))->record();
      entry.block.add_user(now);
      std::erase(entry.readers, id);
      if (!entry.readers.empty()) continue;
      bytes_ -= entry.block.bytes;
      cleared.push_back(std::move(entry));
    }
    std::erase_if(entries_, [](const Entry& entry) { return entry.readers.empty(); });
  }
  release(std::move(cleared));
}

bool Quarantine::is_full() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size() > kMostQuarantinedBlocks ||
         bytes_ > gpu_.traits().memory_bytes / kQuarantinesPerMemory;
}

void Quarantine::clear() {
  std::vector<Entry> cleared;
  {
    const std::scoped_lock lock(mutex_);
    cleared.swap(entries_);
    bytes_ = 0;
  }
  if (!cleared.empty()) gpu_.wait_for_all_streams();
  release(std::move(cleared));
}

void Quarantine::release(std::vector<Entry> entries) {
  for (Entry& entry : entries) {
    if (const auto pool = entry.pool.lock()) pool->give_back(std::move(entry.block));
  }
}

}  // namespace onnxfuse::backend::cuda
