#pragma once

#include "backend/block_pool.h"
#include "backend/cuda/driver/event.h"
#include "backend/memory_budget.h"
#include "onnxfuse/tensor.h"

namespace onnxfuse::backend::cuda {

/// Device memory, and the work that may still be using it. It is freed after that work.
struct DeviceBlock {
  DeviceBlock() = default;

  /// Usable in the order of `stream`. Throws `OutOfMemoryError`, with the sizes.
  DeviceBlock(const Gpu& gpu, int64_t bytes, CUstream stream, MemoryBudget::Charge charge = {});

  DeviceBlock(DeviceBlock&& other) noexcept { swap(other); }
  DeviceBlock& operator=(DeviceBlock other) noexcept {
    swap(other);
    return *this;
  }
  ~DeviceBlock();

  /// Keeps only the latest event of each stream.
  void add_user(const EventPtr& event);

  const Gpu* gpu = nullptr;
  std::byte* data = nullptr;
  int64_t bytes = 0;
  std::vector<EventPtr> users;
  MemoryBudget::Charge charge;

 private:
  void swap(DeviceBlock& other) noexcept;
};

using DevicePool = BlockPool<DeviceBlock>;

/// A tensor that owns `block` and gives it to `pool`, if that still exists, when it is released. It
/// is ready once `producer` has passed; null means that it is ready now.
Tensor make_tensor(DeviceBlock block, std::weak_ptr<DevicePool> pool, EventPtr producer, DType type,
                   Shape shape);

/// If the tensor is one of `make_tensor`'s: orders `user`'s stream after its producer, keeps its
/// memory until `user` has passed, and returns true.
bool share_with(const Tensor& tensor, const EventPtr& user);

/// Host memory that the GPU reads and writes without a copy in between.
std::shared_ptr<std::byte> allocate_pinned(const Gpu& gpu, size_t bytes);

/// In the order of a stream. Either address may be the host's.
void copy_async(void* to, const void* from, size_t bytes, CUstream stream);

/// Between parts of dense tensors on one GPU.
void copy_view_async(const Tensor& from, const Tensor& to, CUstream stream);

/// With the tensor's own strides, after all that `stream` has been given.
Tensor read_back(const Tensor& tensor, CUstream stream);

}  // namespace onnxfuse::backend::cuda
