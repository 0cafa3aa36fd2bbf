#pragma once

#include <map>

#include "backend/memory_budget.h"
#include "core/weight.h"
#include "platform/mutex.h"

namespace onnxfuse::backend {

/// The forms in which a session's device reads its weights, each kept as long as its weight lasts.
/// A `Key` tells apart those of one weight. Sessions that share a weight share its forms too.
template <typename Key>
class WeightCache {
 public:
  explicit WeightCache(const MemoryBudget& budget) : budget_(budget) {}

  /// The form takes `bytes`.
  Tensor get(const WeightPtr& weight, const Key& key, int64_t bytes,
             const std::function<Weight::Form()>& make) {
    const std::scoped_lock lock(mutex_);
    const std::pair own_key{weight->id(), key};
    const auto found = entries_.find(own_key);
    if (found != entries_.end()) return *found->second.form;
    Entry entry{weight, budget_.charge(bytes, "a weight"), weight->in_form(key, make)};
    return *entries_.emplace(own_key, std::move(entry)).first->second.form;
  }

  /// Frees the forms of weights that are gone, as folded constants go with their plans.
  void prune() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.second.weight.expired(); });
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
  }

  int64_t bytes() const {
    const std::scoped_lock lock(mutex_);
    size_t total = 0;
    for (const auto& [key, entry] : entries_) total += entry.form->bytes();
    return static_cast<int64_t>(total);
  }

 private:
  struct Entry {
    std::weak_ptr<Weight> weight;
    MemoryBudget::Charge charge;
    Weight::Form form;
  };

  const MemoryBudget& budget_;
  mutable Mutex mutex_;
  std::map<std::pair<uint64_t, Key>, Entry> entries_;
};

}  // namespace onnxfuse::backend
