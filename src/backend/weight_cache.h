#pragma once

#include <map>
#include <variant>

#include "core/weight.h"
#include "platform/mutex.h"

namespace onnxfuse::backend {

/// Weights in the forms in which a device reads them, each made once and kept as long as its weight
/// lasts. A `Form` tells apart those of one weight.
template <typename Form = std::monostate>
class WeightCache {
 public:
  template <typename Make>
  Tensor get(const WeightPtr& weight, const Form& form, Make make) {
    const std::scoped_lock lock(mutex_);
    const std::pair key{weight->id(), form};
    const auto found = entries_.find(key);
    if (found != entries_.end()) return found->second.tensor;
    return entries_.emplace(key, Entry{weight, make()}).first->second.tensor;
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
    for (const auto& [key, entry] : entries_) total += entry.tensor.bytes();
    return static_cast<int64_t>(total);
  }

 private:
  struct Entry {
    std::weak_ptr<Weight> weight;
    Tensor tensor;
  };

  mutable Mutex mutex_;
  std::map<std::pair<uint64_t, Form>, Entry> entries_;
};

}  // namespace onnxfuse::backend
