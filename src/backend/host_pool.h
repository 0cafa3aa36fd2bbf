#pragma once

#include <memory>

#include "backend/block_pool.h"
#include "onnxfuse/tensor.h"

namespace onnxfuse::backend {

/// Host memory for results. A fresh large block costs a page fault for every page, often more than
/// computing its contents.
class HostPool {
 public:
  Tensor allocate(DType type, Shape shape, RunBytes& taken);

  void clear() { blocks_->clear(); }
  int64_t idle_bytes() const { return blocks_->idle_bytes(); }

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    int64_t bytes;
  };

  std::shared_ptr<BlockPool<Block>> blocks_ = std::make_shared<BlockPool<Block>>();
};

}  // namespace onnxfuse::backend
