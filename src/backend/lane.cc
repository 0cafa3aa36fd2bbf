#include "backend/lane.h"

#include <bit>

#include "core/util.h"

namespace onnxfuse::backend {

std::optional<Stream> Lane::stream() const {
  return stream_ ? std::optional(std::bit_cast<Stream>(stream_.get())) : std::nullopt;
}

Tensor Lane::stage(DType type, Shape shape) {
  constexpr int64_t kAlignment = 64;
  constexpr int64_t kLeastCapacity = 1 << 20;
  const int64_t bytes =
      round_up(checked_size(shape) * static_cast<int64_t>(size_of(type)), kAlignment);
  if (!memory_ || used_ + bytes > capacity_) {
    // Pinning memory takes milliseconds, so it doubles. Earlier tensors keep the old block alive.
    const int64_t capacity = std::max({used_ + bytes, 2 * capacity_, kLeastCapacity});
    memory_ = allocate_(capacity);
    capacity_ = capacity;
  }
  const std::byte* data = memory_.get() + std::exchange(used_, used_ + bytes);
  return Tensor::wrap(type, std::move(shape), data, {}, {}, memory_);
}

}  // namespace onnxfuse::backend
