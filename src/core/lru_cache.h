#pragma once

#include <list>
#include <map>
#include <utility>

namespace onnxfuse {

/// A map that forgets the least recently used entry when it is full. Not synchronised.
template <typename Key, typename Item>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  Item* find(const Key& key) {
    const auto found = positions_.find(key);
    if (found == positions_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  /// Keeps the older item if `key` is present.
  Item& insert(const Key& key, Item item) {
    if (Item* present = find(key)) return *present;
    if (entries_.size() == capacity_) {
      positions_.erase(entries_.back().first);
      entries_.pop_back();
    }
    entries_.emplace_front(key, std::move(item));
    positions_.emplace(key, entries_.begin());
    return entries_.front().second;
  }

  size_t size() const { return entries_.size(); }
  const auto& entries() const { return entries_; }

 private:
  using Entries = std::list<std::pair<Key, Item>>;

  size_t capacity_;
  Entries entries_;
  std::map<Key, typename Entries::iterator> positions_;
};

}  // namespace onnxfuse
