#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

namespace onnxfuse::backend::cpu {

/// How a matrix is quantised, as `ir::MatMul` describes it.
struct Coding {
  int bits = 0;  // Zero if it is not.
  int64_t block = 0;

  /// Of each block: its scale, its zero and its codes.
  int64_t block_words() const { return 2 + block * bits / 32; }

  auto operator<=>(const Coding&) const = default;
};

/// Expands `count` rows of a panel from `first` on. Both fall on whole words, and the panel and
/// `out` have `stride` columns, which are whole vectors.
void dequantize(Coding coding, const std::byte* panel, int64_t stride, int64_t first, int64_t count,
                float* out);

}  // namespace onnxfuse::backend::cpu
