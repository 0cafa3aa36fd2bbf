#pragma once

#include <memory>
#include <span>

#include "onnxfuse/tensor.h"

namespace onnxfuse {

/// Memory that onnxfuse allocated, and that may take part in the order of GPU streams.
class Storage {
 public:
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  /// See `Tensor::use_on`.
  virtual void use_on(Stream /*stream*/) {}

  /// A dense tensor at `data`, which keeps `storage` alive.
  static Tensor tensor(std::shared_ptr<Storage> storage, DType type, Shape shape, void* data,
                       Device device);

  /// Part of a tensor along one axis, in the same memory.
  static Tensor slice(Tensor whole, int axis, int64_t start, int64_t count);

  /// Of a dense tensor, in the same memory.
  static Tensor reshape(Tensor dense, Shape shape);

  static Storage* of(const Tensor& tensor) { return tensor.storage_; }
  static const std::shared_ptr<const void>& owner_of(const Tensor& tensor) { return tensor.owner_; }
};

/// The product of `shape`. Refuses negative sizes and anything past the limits.
int64_t checked_size(std::span<const int64_t> shape);

Shape dense_strides(std::span<const int64_t> shape);

/// Host memory aligned for any vector, with a message that gives the size if there is none.
std::shared_ptr<std::byte> allocate_host(size_t bytes);

Tensor host_zeros(DType type, Shape shape);

/// Between host tensors of one type and shape, at any strides.
void copy_elements(const Tensor& from, const Tensor& to);

/// A host tensor in row-major order: `tensor` itself if it is so already.
Tensor dense_copy(const Tensor& tensor);

/// From elements of under 8 bits, packed as in ONNX, to one in each byte.
Tensor unpack_narrow(DType type, const Shape& shape, std::span<const std::byte> packed);

/// The lowest address of a tensor's elements, and one past the highest.
std::pair<const std::byte*, const std::byte*> address_range(const Tensor& tensor);

/// Whether both are dense, and are the very same elements.
bool coincide(const Tensor& a, const Tensor& b);

/// Whether their ranges of addresses meet.
bool overlap(const Tensor& a, const Tensor& b);

std::string describe(DType type, std::span<const int64_t> shape);

}  // namespace onnxfuse
