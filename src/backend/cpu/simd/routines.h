// The SIMD routines of which tile programs are made. Each `find_` function gives the version for
// the best instruction set of this processor.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ir/op.h"

namespace onnxfuse::backend::cpu {

/// No vector is longer. Registers end with this much slack, which routines may read and write.
inline constexpr int64_t kVectorBytes = 64;

inline constexpr int64_t kCacheLine = 64;

/// Rows of contiguous elements.
struct Strip {
  std::byte* data = nullptr;
  int64_t row_bytes = 0;
  bool is_splat = false;  // Whether each row has one element, which stands for all its columns.
};

/// Memory that a routine prefetches as it goes.
struct Ahead {
  static constexpr int64_t kElements = 16;

  const std::byte* data = nullptr;
  int64_t step =
      0;  // In bytes, for every `kElements` that a map computes, or vector that a reduction reads.
};

struct Tile {
  int64_t rows;
  int64_t columns;
  Strip out;  // Overlaps no input.
  std::array<Strip, 3> in;
  Ahead ahead;
};

using Routine = void (*)(const Tile&);

/// `type` is that of the last operand. Casts and bitcasts are not among these.
Routine find_map(ir::Op op, DType type);

/// `outer(inner(a, b), c)` or `outer(inner(a, b))` in float32, rounded twice; null for most pairs.
Routine find_pair(ir::Op inner, ir::Op outer);

/// From a stored type to its compute type, back again, or between two compute types.
Routine find_conversion(DType from, DType to);

/// From float32 to an integer type of one or two bytes.
Routine find_saturation(DType to);

/// Moves elements of one size between a dense register and memory at any strides.
struct Transfer {
  int64_t rows;
  int64_t columns;
  std::byte* dense;
  std::byte* memory;
  int64_t row_bytes;
  int64_t column_bytes;
  Strip offsets;     // If given: int64, further offsets in elements.
  Strip conditions;  // If given: int32; where one is 0, so is the element.
};

using TransferRoutine = void (*)(const Transfer&);

TransferRoutine find_gather(size_t element_bytes);
TransferRoutine find_scatter(size_t element_bytes);

/// False unless they fill a vector and all are from 0 to `extent - 1`; then they need a closer
/// look.
bool copy_plain_indices(const int64_t* indices, int64_t count, int64_t extent, int64_t* to);

/// Reduces each row of a tile, or each column. Rows that are shorter than a vector are in a
/// register.
struct Reduction {
  int64_t rows;
  int64_t columns;
  Strip in;
  std::byte* values;

  // For arg-reductions: the results, and the position of element `i`, `first + i * step`.
  int64_t* positions;
  int64_t first;
  int64_t step;
};

using ReduceRoutine = void (*)(const Reduction&);

inline bool is_widened_by_reductions(DType type) {
  return is_half(type) || type == DType::UInt8 || type == DType::Int8;
}

/// `type` is a compute type or one of those. With `squares`, which is for sums of floats, each
/// element is first multiplied by itself.
ReduceRoutine find_reduction(ir::Reducer reducer, DType type, bool along_rows, bool squares);

/// The name of the instruction set, and the bytes in one of its vectors.
const char* instruction_set();
int64_t vector_bytes();

}  // namespace onnxfuse::backend::cpu
