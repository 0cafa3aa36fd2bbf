#include "ops/key_value_cache.h"

namespace onnxfuse::ops {
namespace {

Value by_entry(Value x) { return unsqueeze(x, {1, 3}); }

// The entries at `places` [b, t] where `is_held`, and elsewhere zeros.
Value entries_at(Value entries, Value places, Value is_held) {
  const Dims shape{entries.size(0), entries.size(1), places.size(1), entries.size(3)};
  if (entries.size(2) == 0) return full(entries.builder(), entries.type(), shape, 0);
  const Value clamped = by_entry(clamp(places, 0, entries.size(2) - 1));
  return where(by_entry(is_held), take_along(entries, broadcast_to(clamped, shape), 2), 0);
}

}  // namespace

ExtendedCache extend_cache(std::optional<Value> past, Value added, const CacheStep& step) {
  ir::Builder& builder = added.builder();
  const Dim size = past ? max(step.longest, past->size(2)) : step.longest;
  const Dims shape{added.size(0), added.size(1), size, added.size(3)};
  const Value old = past ? broadcast_to(pad_axis(*past, 2, 0, size - past->size(2)), shape)
                         : full(builder, added.type(), shape, 0);
  const Value offset = builder.iota(size) - step.start;
  const Value present =
      where(by_entry(offset < 0), old, entries_at(added, offset, offset < added.size(2)));
  return {present, slice(present, 2, 0, step.longest), builder.iota(step.longest)};
}

std::optional<ExtendedCache> extend_in_place(OpContext& op, Value past, Value added,
                                             const CacheStep& step) {
  const auto agree = [&](int axis) { return past.size(axis) == added.size(axis); };
  const Dim size = max(step.longest, past.size(2));
  const std::optional<Value> state = op.host().claim_state(past, 2, size, false);
  if (!state || !agree(0) || !agree(1) || !agree(3)) return std::nullopt;
  const Value positions = unsqueeze(op.builder().iota(added.size(2)) + step.start, {1});
  const Value written = overwrite(*state, 2, where(positions < size, positions, -1), added);
  return {{slice(written, 2, 0, size), slice(written, 2, 0, step.longest),
           op.builder().iota(step.longest), true}};
}

ExtendedCache slide_cache(Value past, Value added, const CacheStep& step, Dim window) {
  const Dim capacity = past.size(2);
  // Once the cache is full, it drops this many entries at a time.
  const Dim slack = capacity - window + 1;
  const auto oldest = [&](Value length) {
    return (max(length - capacity, 0) + (slack - 1)) / slack * slack;
  };

  const Value old = past.builder().iota(capacity) + oldest(step.start);
  const Value fresh = past.builder().iota(added.size(2)) + step.start;
  const Value positions =
      ir::concat({where(old < step.start, old, -1), where(fresh < step.end, fresh, -1)}, 1);
  const Value entries = where(by_entry(positions < 0), 0, ir::concat({past, added}, 2));

  const Value kept = past.builder().iota(capacity) + oldest(step.end);
  const Value places =
      where(kept < step.start, kept - oldest(step.start), kept - step.start + capacity);
  return {entries_at(entries, places, kept < step.end), entries, positions};
}

}  // namespace onnxfuse::ops
