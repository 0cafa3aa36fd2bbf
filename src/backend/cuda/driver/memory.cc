#include "backend/cuda/driver/memory.h"

#include "backend/cuda/driver/quarantine.h"
#include "backend/cuda/driver/transfer.h"
#include "backend/launch.h"
#include "core/fail.h"
#include "core/storage.h"

namespace onnxfuse::backend::cuda {
namespace {

class DeviceStorage : public Storage {
 public:
  DeviceStorage(DeviceBlock block, std::weak_ptr<DevicePool> pool, EventPtr producer)
      : block_(std::move(block)), pool_(std::move(pool)), producer_(std::move(producer)) {
    if (producer_) block_.add_user(producer_);
  }

  ~DeviceStorage() override {
    if (readers_.empty()) {
      if (const auto pool = pool_.lock()) pool->give_back(std::move(block_));
      return;
    }
    const OnGpu current(*block_.gpu);
    Quarantine& quarantine = Quarantine::of(*block_.gpu);
    quarantine.admit(std::move(block_), pool_, std::move(readers_));
    try {
      // The default stream is the one that cannot be destroyed.
      if (!is_capturing(CU_STREAM_LEGACY)) quarantine.meet(CU_STREAM_LEGACY);
      // Without its session, no run may come that would clear it.
      if (pool_.expired() && quarantine.is_full()) quarantine.clear();
    } catch (const DeviceError&) {
      return;  // The context is lost, and its memory with it.
    }
  }

  void use_on(Stream stream) override {
    CUstream consumer = to_handle(stream);
    const OnGpu current(*block_.gpu);
    if (is_capturing(consumer)) return await_producer();
    Quarantine::of(*block_.gpu).meet(consumer);
    if (producer_) producer_->order(consumer);
    const std::scoped_lock lock(mutex_);
    intern(readers_, identify(consumer));
  }

  void await_producer() const {
    if (producer_) producer_->wait();
  }

  void share_with(const EventPtr& user) {
    if (producer_) producer_->order(*user);
    const std::scoped_lock lock(mutex_);
    block_.add_user(user);
  }

 private:
  DeviceBlock block_;
  std::weak_ptr<DevicePool> pool_;
  EventPtr producer_;
  std::mutex mutex_;
  std::vector<StreamId> readers_;  // The streams that `use_on` has named.
};

DeviceStorage* storage_of(const Tensor& tensor) {
  return dynamic_cast<DeviceStorage*>(Storage::of(tensor));
}

}  // namespace

DeviceBlock::DeviceBlock(const Gpu& gpu, int64_t bytes, CUstream stream,
                         MemoryBudget::Charge charge)
    : gpu(&gpu), bytes(bytes), charge(std::move(charge)) {
  CUdeviceptr address = 0;
  const auto allocate = [&] {
    return driver().cuMemAllocFromPoolAsync(&address, round_up(bytes + 1, Binder::kAlignment),
                                            gpu.pool(), stream);
  };
  // The pool would first grow as far as it can, at the expense of everything else on the GPU.
  CUresult result = bytes > gpu.traits().memory_bytes ? CUDA_ERROR_OUT_OF_MEMORY : allocate();
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    Quarantine::of(gpu).clear();
    gpu.trim();
    size_t free = 0;
    size_t total = 0;
    driver().cuMemGetInfo(&free, &total);
    if (bytes <= free) result = allocate();
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      fail<OutOfMemoryError>(
          "cannot allocate {} bytes on cuda:{}, which has {} of {} free; use smaller inputs, or "
          "call release_memory() on idle sessions",
          bytes, gpu.index(), free, total);
    }
  }
  check(result, "allocating GPU memory");
  data = std::bit_cast<std::byte*>(address);
}

DeviceBlock::~DeviceBlock() {
  if (data == nullptr) return;
  const OnGpu current(*gpu);
  // A user that is not recorded yet is a run under way. One of this thread's frees the block in its
  // own order, and so can use the memory again at once. Any other must first come to its end.
  const Event* own = nullptr;
  for (const EventPtr& user : users) {
    if (user->is_recorded()) continue;
    if (own != nullptr || !user->is_open_here()) {
      const EventPtr other = user;
      other->keep_until_recorded(std::make_shared<DeviceBlock>(std::move(*this)));
      return;
    }
    own = user.get();
  }
  CUstream stream = own != nullptr ? own->stream() : gpu->cleanup_stream();
  for (const EventPtr& user : users) user->order(stream);
  driver().cuMemFreeAsync(to_handle(data), stream);
}

void DeviceBlock::swap(DeviceBlock& other) noexcept {
  std::swap(gpu, other.gpu);
  std::swap(data, other.data);
  std::swap(bytes, other.bytes);
  users.swap(other.users);
  charge.swap(other.charge);
}

void DeviceBlock::add_user(const EventPtr& event) {
  std::erase_if(users, [&](const EventPtr& user) {
    return user == event || (user->is_recorded() && user->shares_stream(*event));
  });
  users.push_back(event);
}

Tensor make_tensor(DeviceBlock block, std::weak_ptr<DevicePool> pool, EventPtr producer, DType type,
                   Shape shape) {
  void* data = block.data;
  const Device device = Device::cuda(block.gpu->index());
  return Storage::tensor(
      std::make_shared<DeviceStorage>(std::move(block), std::move(pool), std::move(producer)), type,
      std::move(shape), data, device);
}

bool share_with(const Tensor& tensor, const EventPtr& user) {
  DeviceStorage* storage = storage_of(tensor);
  if (storage != nullptr) storage->share_with(user);
  return storage != nullptr;
}

std::shared_ptr<std::byte> allocate_pinned(const Gpu& gpu, size_t bytes) {
  const OnGpu current(gpu);
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, bytes, 0), "allocating pinned memory");
  return {own(gpu, memory, driver().cuMemFreeHost), static_cast<std::byte*>(memory)};
}

void copy_async(void* to, const void* from, size_t bytes, CUstream stream) {
  if (bytes > 0)
    check(driver().cuMemcpyAsync(to_handle(to), to_handle(from), bytes, stream),
          "copying a tensor");
}

void copy_view_async(const Tensor& from, const Tensor& to, CUstream stream) {
  if (from.size() == 0) return;
  // The driver copies lines that are dense on both sides, along one more axis.
  int axis = from.rank() - 1;
  for (int64_t line = 1; axis >= 0; line *= from.shape()[axis--]) {
    if (from.shape()[axis] > 1 && (from.strides()[axis] != line || to.strides()[axis] != line))
      break;
  }
  if (axis < 0) return copy_async(to.data(), from.data(), from.bytes(), stream);
  for (int outer = 0; outer < axis; ++outer) {
    if (from.shape()[outer] == 1) continue;
    for (int64_t i = 0; i < from.shape()[outer]; ++i)
      copy_view_async(Storage::slice(from, outer, i, 1), Storage::slice(to, outer, i, 1), stream);
    return;
  }
  const auto lines = static_cast<size_t>(from.shape()[axis]);
  const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = to_handle(from.data()),
                           .srcPitch = from.strides()[axis] * size_of(from.dtype()),
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = to_handle(to.data()),
                           .dstPitch = to.strides()[axis] * size_of(to.dtype()),
                           .WidthInBytes = from.bytes() / lines,
                           .Height = lines};
  check(driver().cuMemcpy2DAsync(&copy, stream), "copying a tensor");
}

Tensor read_back(const Tensor& tensor, CUstream stream) {
  const auto [low, high] = address_range(tensor);
  const std::shared_ptr<std::byte> memory = allocate_host(high - low);
  copy_async(memory.get(), low, high - low, stream);
  check(driver().cuStreamSynchronize(stream), "running on the GPU");
  return Tensor::wrap(tensor.dtype(), tensor.shape(),
                      memory.get() + (static_cast<std::byte*>(tensor.data()) - low), Device::cpu(),
                      tensor.strides(), memory);
}

namespace {

// A stream on which to copy the tensor. For one of the caller's own on the GPU that is the default
// stream, where a caller who names none will have left it.
CUstream stream_after(const Tensor& tensor) {
  const DeviceStorage* storage = storage_of(tensor);
  if (storage != nullptr) storage->await_producer();
  return storage != nullptr || tensor.device().is_cpu() ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

}  // namespace

Tensor download(const Tensor& tensor) {
  const OnGpu current(Gpu::get(tensor.device().index));
  return read_back(tensor, stream_after(tensor));
}

Tensor upload(const Tensor& dense, int index) {
  const Gpu& gpu = Gpu::get(index);
  const OnGpu current(gpu);
  CUstream stream = stream_after(dense);
  DeviceBlock block(gpu, static_cast<int64_t>(dense.bytes()), stream);
  copy_async(block.data, dense.data(), dense.bytes(), stream);
  check(driver().cuStreamSynchronize(stream), "copying a tensor");
  return make_tensor(std::move(block), {}, nullptr, dense.dtype(), dense.shape());
}

}  // namespace onnxfuse::backend::cuda
