#pragma once

#include <cstddef>
#include <cstdint>

namespace onnxfuse::backend::cpu {

enum class ScratchUse : uint8_t { Tiles, Products, SharedRows, Outliers, ImageBand };

/// Memory for the calling thread's own use, aligned for vectors. It lasts until the thread next
/// asks for the same `use`.
std::byte* thread_scratch(ScratchUse use, size_t bytes);

}  // namespace onnxfuse::backend::cpu
