#include "serving/kept_caches.h"

#include <algorithm>
#include <array>

namespace onnxfuse::serving {

void KeptCaches::add(Cache cache, std::vector<int64_t> tokens) {
  tokens.resize(cache.lengths[0]);
  entries_.push_front({std::move(cache), std::move(tokens)});
  if (std::ssize(entries_) > most_) entries_.pop_back();
}

std::optional<Cache> KeptCaches::take(std::span<const int64_t> tokens) {
  const auto usable_length = [&](const Entry& entry) -> int64_t {
    const auto end = std::ranges::mismatch(entry.tokens, tokens).in1;
    // A recurrent state cannot go back.
    return end == entry.tokens.end() || entry.cache.states.can_truncate()
               ? end - entry.tokens.begin()
               : 0;
  };
  const auto best = std::ranges::max_element(entries_, {}, usable_length);
  const int64_t shared = best == entries_.end() ? 0 : usable_length(*best);
  if (shared == 0) return std::nullopt;
  // Conversations that share only their instructions each keep a cache.
  if (2 * shared < std::ssize(best->tokens))
    return Cache::of(std::array{Cache::Part{&best->cache, 0, shared}});

  Cache cache = std::move(best->cache);
  entries_.erase(best);
  cache.truncate(shared);
  return cache;
}

}  // namespace onnxfuse::serving
