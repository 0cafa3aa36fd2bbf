#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/storage.h"

namespace onnxfuse::backend {

/// For a caller that feeds a device from the host, run after run: a stream of its own, and host
/// memory that the device copies directly. The copies of one lane overlap with the work of another.
class Lane {
 public:
  using Allocate = std::function<std::shared_ptr<std::byte>(size_t bytes)>;

  /// `stream` owns the handle of one, if the device has any.
  explicit Lane(Allocate allocate = allocate_host, std::shared_ptr<void> stream = {})
      : allocate_(std::move(allocate)), stream_(std::move(stream)) {}

  std::optional<Stream> stream() const;

  /// A dense host tensor, whose elements last until `rewind`.
  Tensor stage(DType type, Shape shape);
  void rewind() { used_ = 0; }

 private:
  Allocate allocate_;
  std::shared_ptr<void> stream_;
  std::shared_ptr<std::byte> memory_;
  int64_t capacity_ = 0;
  int64_t used_ = 0;
};

}  // namespace onnxfuse::backend
