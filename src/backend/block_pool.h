#pragma once

#include <bit>
#include <deque>
#include <optional>
#include <ranges>

#include "core/util.h"
#include "platform/mutex.h"

namespace onnxfuse::backend {

/// Eight sizes for each doubling, so that a result that grows by steps mostly fits its last block.
inline int64_t size_class(int64_t bytes) {
  constexpr int64_t kLeast = 512;
  return round_up(std::max(bytes, kLeast),
                  std::max(static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 8), kLeast));
}

/// Released blocks of results, kept for the next. It keeps twice the most that one run has taken.
/// A `Block` has `bytes`, and frees its memory when it is destroyed.
template <typename Block>
class BlockPool {
 public:
  /// The most recent block that fits and `is_ready`. `run_bytes` is what the run has taken so far.
  template <typename IsReady>
  std::optional<Block> take(int64_t bytes, int64_t run_bytes, IsReady is_ready) {
    const std::scoped_lock lock(mutex_);
    limit_ = std::max(limit_, 2 * run_bytes);
    const auto newest_first = idle_ | std::views::reverse;
    const auto fit = std::ranges::find_if(newest_first, [&](const Block& block) {
      return block.bytes >= bytes && block.bytes <= 2 * bytes && is_ready(block);
    });
    if (fit == newest_first.end()) return std::nullopt;
    Block block = std::move(*fit);
    idle_.erase(std::next(fit).base());
    idle_bytes_ -= block.bytes;
    return block;
  }

  void give_back(Block block) {
    const std::scoped_lock lock(mutex_);
    idle_bytes_ += block.bytes;
    idle_.push_back(std::move(block));
    for (; idle_bytes_ > limit_; idle_.pop_front()) idle_bytes_ -= idle_.front().bytes;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    idle_.clear();
    idle_bytes_ = limit_ = 0;
  }

  int64_t idle_bytes() const {
    const std::scoped_lock lock(mutex_);
    return idle_bytes_;
  }

 private:
  mutable Mutex mutex_;
  std::deque<Block> idle_;  // The longest idle first.
  int64_t idle_bytes_ = 0;
  int64_t limit_ = 0;
};

/// The bytes of the blocks that one run holds at once. A long loop takes and releases many.
class RunBytes {
 public:
  int64_t add(int64_t bytes) { return total_ += bytes; }

  /// Called when a stage has been queued. Its results and the next stage's may be live together.
  void end_stage() { total_ -= std::exchange(earlier_, total_ - earlier_); }

 private:
  int64_t total_ = 0;
  int64_t earlier_ = 0;
};

}  // namespace onnxfuse::backend
