#include "compiler/memory/arena.h"

#include <map>

#include "core/fail.h"
#include "core/limits.h"
#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

/// A best-fit allocator over offsets.
class FreeSpace {
 public:
  int64_t end() const { return end_; }

  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      // A gap at the very end need only be lengthened.
      const auto last = gaps_.empty() ? gaps_.end() : std::prev(gaps_.end());
      const bool is_at_end = last != gaps_.end() && last->first + last->second == end_;
      best = is_at_end ? last : gaps_.emplace(end_, 0).first;
      best->second = bytes;
      end_ = best->first + bytes;
    }
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_.emplace(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    auto gap = gaps_.emplace(offset, bytes).first;
    if (gap != gaps_.begin()) absorb_next(std::prev(gap));
    absorb_next(std::prev(gaps_.upper_bound(offset)));
  }

 private:
  using Gaps = std::map<int64_t, int64_t>;

  void absorb_next(Gaps::iterator gap) {
    const auto next = std::next(gap);
    if (next == gaps_.end() || gap->first + gap->second != next->first) return;
    gap->second += next->second;
    gaps_.erase(next);
  }

  Gaps gaps_;  // Sizes by offset.
  int64_t end_ = 0;
};

int64_t bytes_of(const Buffer& buffer, const ir::Sizes& sizes) {
  double elements = 1;
  for (const Dim size : buffer.shape) elements *= static_cast<double>(sizes(size));
  if (elements > static_cast<double>(limits::kElements)) {
    fail<InputError>("an intermediate of shape [{}] is past the limit of 2^40 elements",
                     join(sizes(buffer.shape), ","));
  }
  const auto bytes = static_cast<int64_t>(elements) * static_cast<int64_t>(size_of(buffer.type));
  return round_up(std::max<int64_t>(bytes, 1), ArenaPlanner::kAlignment);
}

}  // namespace

ArenaPlanner::ArenaPlanner(const Plan& plan) : plan_(plan) {
  const auto used = map_to_vector(plan.steps, std::mem_fn(&Step::buffers));
  std::vector<int> uses_left(plan.buffers.size());
  for (const std::vector<int>& buffers : used) {
    for (const int buffer : buffers) ++uses_left[buffer];
  }
  std::vector<bool> is_live(plan.buffers.size());
  for (const std::vector<int>& buffers : used) {
    for (const int buffer : buffers) {
      if (plan.buffers[buffer].home != Buffer::Home::Arena || is_live[buffer]) continue;
      is_live[buffer] = true;
      events_.push_back({buffer, false});
    }
    for (const int buffer : buffers) {
      if (--uses_left[buffer] == 0 && is_live[buffer]) events_.push_back({buffer, true});
    }
  }
}

ArenaPlanner::Layout ArenaPlanner::lay_out(const ir::Sizes& sizes) const {
  std::vector<int64_t> offsets(plan_.buffers.size());
  FreeSpace space;
  for (const auto [buffer, is_release] : events_) {
    const int64_t bytes = bytes_of(plan_.buffers[buffer], sizes);
    if (is_release) {
      space.give_back(offsets[buffer], bytes);
    } else {
      offsets[buffer] = space.take(bytes);
    }
  }
  return {std::move(offsets), space.end()};
}

}  // namespace onnxfuse::compiler
