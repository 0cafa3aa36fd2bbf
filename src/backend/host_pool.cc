#include "backend/host_pool.h"

#include "core/storage.h"

namespace onnxfuse::backend {

Tensor HostPool::allocate(DType type, Shape shape, RunBytes& taken) {
  // Below this, malloc is a good enough pool.
  constexpr int64_t kLeastPooledBytes = 64 << 10;
  const int64_t needed = checked_size(shape) * static_cast<int64_t>(size_of(type));
  if (needed < kLeastPooledBytes) return Tensor::empty(type, std::move(shape));

  const int64_t bytes = size_class(needed);
  std::optional<Block> block =
      blocks_->take(bytes, taken.add(bytes), [](const Block&) { return true; });
  if (!block) block = {budget_.charge(bytes, "a result"), allocate_host(bytes), bytes};
  std::byte* const data = block->memory.get();
  const std::shared_ptr<const void> lease(
      data,
      [pool = std::weak_ptr(blocks_), block = std::move(*block)](const void* /*data*/) mutable {
        if (const auto alive = pool.lock()) alive->give_back(std::move(block));
      });
  return Tensor::wrap(type, std::move(shape), data, {}, {}, lease);
}

}  // namespace onnxfuse::backend
