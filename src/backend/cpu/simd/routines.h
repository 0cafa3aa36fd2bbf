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
      0;  // In bytes, for every `kElements` that a map computes, or row that a reduction reads.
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
  int64_t ahead;  // If not 0: the bytes to the next tile, where that is not further along the rows.
};

using TransferRoutine = void (*)(const Transfer&);

TransferRoutine find_gather(size_t element_bytes);
TransferRoutine find_scatter(size_t element_bytes);

/// Between `lines` runs of `length` elements in memory, and the `length` rows of their transpose.
/// Strides count elements.
struct Transposition {
  int64_t lines;
  int64_t length;
  std::byte* memory;
  int64_t stride;
  std::byte* turned;
  int64_t turned_stride;
  int64_t ahead;  // How far on in memory it prefetches.
};

using TransposeRoutine = void (*)(const Transposition&);

TransposeRoutine find_transposition(size_t element_bytes, bool is_gather);

/// False unless they fill a vector and all are from 0 to `extent - 1`; then they need a closer
/// look.
bool copy_plain_indices(const int64_t* indices, int64_t count, int64_t extent, int64_t* to);

/// Reduces each row of a tile, or each column. Rows that are shorter than a vector are followed by
/// slack, unless they lie end to end and it is the columns that are reduced.
struct Reduction {
  int64_t rows;
  int64_t columns;
  Strip in;
  const std::byte* next;  // Where the next tile starts; or this one, if none is to be prefetched.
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

/// Each argument is `capacity` positions followed by their values, of which `count` are in use.
using MergeRoutine = void (*)(int64_t count, int64_t capacity, const std::byte* earlier,
                              const std::byte* later, std::byte* out);

/// The routines of an arg-reduction.
struct Search {
  ReduceRoutine along_rows;
  ReduceRoutine along_columns;
  MergeRoutine merge;
};

Search find_search(ir::Reducer reducer, DType type);

/// The name of the instruction set, and the bytes in one of its vectors.
const char* instruction_set();
int64_t vector_bytes();

}  // namespace onnxfuse::backend::cpu
