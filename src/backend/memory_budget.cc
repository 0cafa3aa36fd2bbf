#include "backend/memory_budget.h"

#include "core/fail.h"

namespace onnxfuse::backend {

bool MemoryBudget::try_to_spend(int64_t bytes) const {
  for (int64_t before = *spent_; bytes <= *limit_ - before;) {
    if (spent_->compare_exchange_weak(before, before + bytes)) return true;
  }
  return false;
}

MemoryBudget::Charge MemoryBudget::charge(int64_t bytes, const char* purpose) const {
  if (!limit_) return nullptr;
  if (!try_to_spend(bytes)) {
    reclaim_();
    if (!try_to_spend(bytes)) {
      fail<OutOfMemoryError>(
          "cannot take {} bytes for {}, for the session holds {} and its memory_limit is {}; use "
          "smaller inputs, drop earlier results, or raise the limit",
          bytes, purpose, spent_->load(), *limit_);
    }
  }
  return {nullptr, [spent = spent_, bytes](void* /*nothing*/) { *spent -= bytes; }};
}

}  // namespace onnxfuse::backend
