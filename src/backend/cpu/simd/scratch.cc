#include "backend/cpu/simd/scratch.h"

#include <array>

#include "core/storage.h"

namespace onnxfuse::backend::cpu {

std::byte* thread_scratch(ScratchUse use, size_t bytes) {
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };
  thread_local std::array<Block, 5> blocks;
  Block& block = blocks[static_cast<size_t>(use)];
  if (block.bytes < bytes) block = {allocate_host(bytes + bytes / 4), bytes + bytes / 4};
  return block.memory.get();
}

}  // namespace onnxfuse::backend::cpu
