#include "backend/cuda/driver/memory.h"
#include "backend/cuda/driver/transfer.h"

namespace onnxfuse::backend::cuda {

void* allocate_in_order(int index, size_t bytes) {
  const Gpu& gpu = Gpu::get(index);
  const OnGpu current(gpu);
  DeviceBlock block(gpu, static_cast<int64_t>(bytes), CU_STREAM_LEGACY);
  return std::exchange(block.data, nullptr);
}

void free_in_order(int index, void* memory) {
  const OnGpu current(Gpu::get(index));
  driver().cuMemFreeAsync(to_handle(memory), CU_STREAM_LEGACY);
}

void copy_in_order(int index, void* to, const void* from, size_t bytes, bool waits) {
  const OnGpu current(Gpu::get(index));
  copy_async(to, from, bytes, CU_STREAM_LEGACY);
  if (waits || is_read_in_place(from))
    check(driver().cuStreamSynchronize(CU_STREAM_LEGACY), "running on the GPU");
}

}  // namespace onnxfuse::backend::cuda
