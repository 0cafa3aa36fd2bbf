#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "onnxfuse/tensor.h"
#include "platform/mutex.h"

namespace onnxfuse {

/// A dense constant on the host, whose elements can be dropped once a back end holds them in a
/// form of its own.
class Weight {
 public:
  enum class Backing : uint8_t { Memory, MappedFile };

  explicit Weight(Tensor tensor, Backing backing = Backing::Memory);

  DType dtype() const { return type_; }
  const Shape& shape() const { return shape_; }

  /// Unique in the process.
  uint64_t id() const { return id_; }

  /// The elements, restored if they were retired.
  Tensor tensor() const;

  /// Lets go of the elements, which `restore` can make again.
  void retire(std::function<Tensor()> restore);

  /// Lets the system take back the pages of a mapped file, which are read again if needed.
  void evict_pages() const;

 private:
  DType type_;
  Shape shape_;
  Backing backing_;
  uint64_t id_;

  mutable Mutex mutex_;
  std::optional<Tensor> tensor_;
  std::function<Tensor()> restore_;

  // After retirement, the elements that somebody else still holds.
  mutable std::weak_ptr<const void> borrowed_owner_;
  mutable const void* borrowed_data_ = nullptr;
};

using WeightPtr = std::shared_ptr<Weight>;

}  // namespace onnxfuse
