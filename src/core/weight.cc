#include "core/weight.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "core/storage.h"

namespace onnxfuse {
namespace {

uint64_t next_id() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

}  // namespace

Weight::Weight(Tensor tensor, Backing backing)
    : type_(tensor.dtype()),
      shape_(tensor.shape()),
      backing_(backing),
      id_(next_id()),
      tensor_(std::move(tensor)) {}

Tensor Weight::tensor() const {
  const std::scoped_lock lock(mutex_);
  if (tensor_) return *tensor_;
  if (auto owner = borrowed_owner_.lock()) {
    return Tensor::wrap(type_, shape_, borrowed_data_, {}, {}, std::move(owner));
  }
  Tensor restored = restore_();
  borrowed_owner_ = Storage::owner_of(restored);
  borrowed_data_ = restored.data();
  return restored;
}

void Weight::retire(std::function<Tensor()> restore) {
  if (backing_ == Backing::MappedFile) return evict_pages();
  const std::scoped_lock lock(mutex_);
  if (!tensor_) return;
  borrowed_owner_ = Storage::owner_of(*tensor_);
  borrowed_data_ = tensor_->data();
  restore_ = std::move(restore);
  tensor_.reset();
}

void Weight::evict_pages() const {
  if (backing_ != Backing::MappedFile) return;
  const Tensor mapped = tensor();
  const size_t lead = reinterpret_cast<uintptr_t>(mapped.data()) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<std::byte*>(mapped.data()) - lead, lead + mapped.bytes(), MADV_DONTNEED);
}

}  // namespace onnxfuse
