#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

namespace onnxfuse::backend {

/// Keeps a session's memory on its device within `Options::memory_limit`.
class MemoryBudget {
 public:
  /// Counts against the limit for as long as it lasts, which may be longer than the budget.
  using Charge = std::shared_ptr<void>;

  /// `reclaim` frees what is only kept for later runs.
  explicit MemoryBudget(std::optional<int64_t> limit = {}, std::function<void()> reclaim = {})
      : limit_(limit), reclaim_(std::move(reclaim)) {}

  /// Throws `OutOfMemoryError`, which names the purpose.
  Charge charge(int64_t bytes, const char* purpose) const;

 private:
  bool try_to_spend(int64_t bytes) const;

  std::optional<int64_t> limit_;
  std::function<void()> reclaim_;
  std::shared_ptr<std::atomic<int64_t>> spent_ = std::make_shared<std::atomic<int64_t>>(0);
};

}  // namespace onnxfuse::backend
