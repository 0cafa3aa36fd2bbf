#pragma once

#include <memory>

#include "backend/block_pool.h"
#include "backend/memory_budget.h"
#include "onnxfuse/tensor.h"

namespace onnxfuse::backend {

/// Host memory for results. A fresh large block costs a page fault for every page, often more than
/// computing its contents.
class HostPool {
 public:
  explicit HostPool(MemoryBudget budget = MemoryBudget()) : budget_(std::move(budget)) {}

  Tensor allocate(DType type, Shape shape, RunBytes& taken);

  void clear() { blocks_->clear(); }
  int64_t idle_bytes() const { return blocks_->idle_bytes(); }

 private:
  struct Block {
    MemoryBudget::Charge charge;
    std::shared_ptr<std::byte> memory;
    int64_t bytes;
  };

  MemoryBudget budget_;
  std::shared_ptr<BlockPool<Block>> blocks_ = std::make_shared<BlockPool<Block>>();
};

}  // namespace onnxfuse::backend
