// The caches of GroupQueryAttention, which are [b, heads, capacity, d].
#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// Where one step adds to a cache. Both are positions in the whole sequence, as [b, 1].
struct CacheStep {
  Value start;
  Value end;
  Dim longest;  // At least the greatest `end`.
};

struct ExtendedCache {
  Value present;
  Value entries;    // Among them, all that this step's queries can see. The rest are zeros.
  Value positions;  // Of those, as [t] or [b, t]; negative for one that holds nothing.
  bool has_stale_entries = false;  // Whether the rest may hold anything instead.
};

/// A cache in which an entry's place is its position.
ExtendedCache extend_cache(std::optional<Value> past, Value added, const CacheStep& step);

/// The same, if `past` is a state that can be overwritten.
std::optional<ExtendedCache> extend_in_place(OpContext& op, Value past, Value added,
                                             const CacheStep& step);

/// A cache that keeps only the last entries, at least `window` of them, from its first place on.
ExtendedCache slide_cache(Value past, Value added, const CacheStep& step, Dim window);

}  // namespace onnxfuse::ops
