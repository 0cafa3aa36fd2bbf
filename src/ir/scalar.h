// The plain definition of each scalar operation.
#pragma once

#include <bit>
#include <utility>

#include "ir/dim.h"
#include "ir/op.h"

namespace onnxfuse::ir {

/// One element of any type: an integer's value, or a float's as the bits of a double. Being a Dim,
/// it may depend on the sizes of the inputs.
using Scalar = Dim;

inline int64_t bits_of_real(double value) { return std::bit_cast<int64_t>(value); }
inline double real_from_bits(int64_t bits) { return std::bit_cast<double>(bits); }

/// `value`, rounded or saturated to `type`.
int64_t scalar_from_real(DType type, double value);

int64_t load_scalar(DType type, const void* address);
void store_scalar(DType type, void* address, int64_t scalar);

/// `from` is the type of the last operand, and `to` that of the result. An index that is out of
/// range gives -1.
Scalar compute(Op op, DType from, DType to, Scalar a, Scalar b = {}, Scalar c = {});

/// Wraps, and truncates where the exponent is negative.
template <typename T>
uint64_t integer_power(T base, T exponent) {
  if (std::cmp_less(exponent, 0)) {
    if (std::cmp_equal(base, -1)) return exponent % 2 == 0 ? 1 : base;
    return base == 1 ? 1 : 0;
  }
  uint64_t result = 1;
  for (uint64_t square = base; exponent != 0; exponent /= 2, square *= square) {
    if (exponent % 2 != 0) result *= square;
  }
  return result;
}

/// What a reduction of no elements gives.
int64_t identity_of(Reducer reducer, DType type);

}  // namespace onnxfuse::ir
