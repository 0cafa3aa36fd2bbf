// One element at a time, for code that is not on a hot path.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace onnxfuse {

/// For the four floating-point types.
double load_real(DType type, const void* address);
void store_real(DType type, void* address, double value);
double round_real(DType type, double value);

/// For every other type. A uint64 keeps its bits, a bool is 0 or 1, and an encoded type is its
/// code.
int64_t load_integer(DType type, const void* address);
void store_integer(DType type, void* address, int64_t value);
int64_t wrap_integer(DType type, int64_t value);

int64_t lowest_integer(DType type);
int64_t highest_integer(DType type);

/// Truncates and saturates, with NaN as zero.
int64_t real_to_integer(DType type, double value);

}  // namespace onnxfuse
