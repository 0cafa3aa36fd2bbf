#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "serving/cache.h"

namespace onnxfuse::serving {

/// The caches of the requests that ended last, each of one row.
class KeptCaches {
 public:
  explicit KeptCaches(int64_t most) : most_(most) {}

  bool is_wanted() const { return most_ > 0; }
  /// `tokens` begin with those in the cache.
  void add(Cache cache, std::vector<int64_t> tokens);

  /// A cache of the longest start of `tokens` that any has.
  std::optional<Cache> take(std::span<const int64_t> tokens);

 private:
  struct Entry {
    Cache cache;
    std::vector<int64_t> tokens;
  };

  int64_t most_;
  std::deque<Entry> entries_;  // The newest first.
};

}  // namespace onnxfuse::serving
