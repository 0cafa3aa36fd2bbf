#include "onnxfuse/tensor.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "core/dtype.h"
#include "core/fail.h"
#include "core/limits.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse {

int64_t checked_size(std::span<const int64_t> shape) {
  if (length(shape) > limits::kRank) {
    fail<InputError>("rank {} is past the limit of {}", shape.size(), limits::kRank);
  }
  // Zeros are left out of the bound, so that the strides of an empty tensor cannot overflow.
  int64_t bound = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail<InputError>("shape [{}] has a negative size", join(shape, ","));
    if (__builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound) ||
        bound > limits::kElements) {
      fail<InputError>("shape [{}] is past the limit of 2^40 elements", join(shape, ","));
    }
  }
  return contains(shape, 0) ? 0 : bound;
}

Shape dense_strides(std::span<const int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (int axis = length(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

std::shared_ptr<std::byte> allocate_host(size_t bytes) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kHugePage = size_t{2} << 20;
  void* memory = nullptr;
  // Large blocks are mapped, so that freeing them returns them to the system whatever malloc's
  // thresholds have drifted to.
  if (bytes >= kHugePage / 8) {
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED) {
      if (bytes >= kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
      return {static_cast<std::byte*>(memory), [bytes](void* block) { munmap(block, bytes); }};
    }
  } else if (posix_memalign(&memory, kCacheLine, std::max<size_t>(bytes, 1)) == 0) {
    return {static_cast<std::byte*>(memory), std::free};
  }
  fail<OutOfMemoryError>(
      "cannot allocate {} bytes of host memory; use smaller inputs, or call release_memory()",
      bytes);
}

Tensor host_zeros(DType type, Shape shape) {
  Tensor tensor = Tensor::empty(type, std::move(shape));
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

void copy_elements(const Tensor& from, const Tensor& to) {
  const auto width = static_cast<int64_t>(size_of(from.dtype()));
  const Shape& shape = from.shape();
  // The last axes, as far as both are dense, are one run.
  int outer = from.rank();
  int64_t run = 1;
  while (outer > 0 && from.strides()[outer - 1] == run && to.strides()[outer - 1] == run)
    run *= shape[--outer];

  const auto* source = static_cast<const std::byte*>(from.data());
  auto* target = static_cast<std::byte*>(to.data());
  Shape index(outer);
  for (int64_t left = from.size(); left > 0; left -= run) {
    std::memcpy(target, source, run * width);
    for (int axis = outer - 1; axis >= 0; --axis) {
      const bool wraps = ++index[axis] == shape[axis];
      const int64_t steps = wraps ? 1 - std::exchange(index[axis], 0) : 1;
      source += steps * from.strides()[axis] * width;
      target += steps * to.strides()[axis] * width;
      if (!wraps) break;
    }
  }
}

Tensor dense_copy(const Tensor& tensor) {
  if (tensor.is_dense()) return tensor;
  Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape());
  copy_elements(tensor, copy);
  return copy;
}

std::pair<const std::byte*, const std::byte*> address_range(const Tensor& tensor) {
  const auto* low = static_cast<const std::byte*>(tensor.data());
  if (tensor.size() == 0) return {low, low};
  const auto width = static_cast<int64_t>(size_of(tensor.dtype()));
  const std::byte* high = low + width;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis] * width;
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

Tensor unpack_narrow(DType type, const Shape& shape, std::span<const std::byte> packed) {
  Tensor tensor = Tensor::empty(type, shape);
  auto* elements = static_cast<std::byte*>(tensor.data());
  const int bits = bits_of(type);
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  for (int64_t i = 0, count = tensor.size(); i < count; ++i) {
    const auto [byte, shift] = std::div(i * bits, int64_t{8});
    const std::byte rest = shift + bits > 8 ? packed[byte + 1] << (8 - shift) : std::byte{};
    elements[i] = (packed[byte] >> shift | rest) & mask;
  }
  return tensor;
}

bool coincide(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.device() == b.device() && a.dtype() == b.dtype() &&
         a.shape() == b.shape() && a.size() > 0 && a.is_dense() && b.is_dense();
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto [a_begin, a_end] = address_range(a);
  const auto [b_begin, b_end] = address_range(b);
  return a.device() == b.device() && std::max(a_begin, b_begin) < std::min(a_end, b_end);
}

std::string describe(DType type, std::span<const int64_t> shape) {
  return fmt::format("{}[{}]", name_of(type), join(shape, ","));
}

Tensor Storage::tensor(std::shared_ptr<Storage> storage, DType type, Shape shape, void* data,
                       Device device) {
  Tensor tensor(type, std::move(shape), {}, data, device);
  tensor.storage_ = storage.get();
  tensor.owner_ = std::move(storage);
  return tensor;
}

Tensor Storage::reshape(Tensor dense, Shape shape) {
  dense.strides_ = dense_strides(shape);
  dense.shape_ = std::move(shape);
  return dense;
}

Tensor Storage::slice(Tensor whole, int axis, int64_t start, int64_t count) {
  whole.data_ = static_cast<std::byte*>(whole.data_) +
                start * whole.strides_[axis] * static_cast<int64_t>(size_of(whole.type_));
  whole.shape_[axis] = count;
  return whole;
}

Tensor::Tensor(DType type, Shape shape, Shape strides, void* data, Device device)
    : type_(type),
      device_(device),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      data_(data) {
  if (checked_size(shape_) > 0 && data == nullptr) {
    fail<InputError>("the data of a {} tensor is a null pointer", describe());
  }
  if (strides_.empty()) strides_ = dense_strides(shape_);
  if (strides_.size() != shape_.size()) {
    fail<InputError>("{} strides were given for {}; give one for each axis, or none",
                     strides_.size(), describe());
  }
}

Tensor Tensor::empty(DType type, Shape shape) {
  const std::shared_ptr<std::byte> memory = allocate_host(checked_size(shape) * size_of(type));
  return wrap(type, std::move(shape), memory.get(), {}, {}, memory);
}

Tensor Tensor::copy_of(DType type, Shape shape, std::span<const std::byte> bytes) {
  const size_t needed = checked_size(shape) * size_of(type);
  if (bytes.size() != needed) {
    fail<InputError>("{} needs {} bytes of data, but has {}", onnxfuse::describe(type, shape),
                     needed, bytes.size());
  }
  Tensor tensor = empty(type, std::move(shape));
  std::ranges::copy(bytes, static_cast<std::byte*>(tensor.data()));
  return tensor;
}

Tensor Tensor::wrap(DType type, Shape shape, const void* data, Device device, Shape strides,
                    std::shared_ptr<const void> owner) {
  Tensor tensor(type, std::move(shape), std::move(strides), const_cast<void*>(data), device);
  tensor.owner_ = std::move(owner);
  return tensor;
}

int64_t Tensor::size() const { return product_of(shape_); }

bool Tensor::is_dense() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return size() == 0;
    expected *= shape_[axis];
  }
  return true;
}

std::string Tensor::describe() const { return onnxfuse::describe(type_, shape_); }

void Tensor::use_on(Stream stream) const {
  if (storage_ != nullptr) storage_->use_on(stream);
}

void* Tensor::host_elements(DType expected) const {
  if (type_ != expected) {
    fail<InputError>("a {} tensor cannot be read as {}", describe(), name_of(expected));
  }
  if (!device_.is_cpu() || !is_dense()) {
    fail<InputError>("values() needs a dense host tensor; call to(Device::cpu()) first");
  }
  return data_;
}

}  // namespace onnxfuse
