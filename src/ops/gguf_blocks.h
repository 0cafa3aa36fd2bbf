// Reading the blocks of GGUF's formats.
#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// Each function takes an offset in bytes, and gives a matrix with a row for each block.
class GgufBlocks {
 public:
  explicit GgufBlocks(Value bytes) : bytes_(bytes) {}

  /// `count` little-endian integers of `width` bytes, `stride` bytes apart if that is given. They
  /// are int32, so one of four bytes wraps.
  Value integers(int offset, int count = 1, int width = 1, int stride = 0) const;

  Value signed_bytes(int offset, int count) const;
  Value half(int offset) const;

  /// `count` codes. Each `run` of bytes holds first the lowest fields of all, and then the next.
  Value planes(int offset, int count, int bits, int run) const;

 private:
  Value bytes_;
};

/// Each column of `x` as `count` columns: its fields of `bits`, lowest first, from bit `first`.
Value bit_fields(Value x, int bits, int count, int first = 0);

/// `x` with each column repeated, to make `columns` of them.
Value stretched(Value x, Dim columns);

inline Value as_real(Value x) { return cast(x, DType::Float32); }

/// Each value times the scale of its stretch of the block.
inline Value scaled_by(Value scales, Value values) {
  return stretched(scales, values.size(1)) * as_real(values);
}

// The formats whose codes number the points of a lattice.
Value decode_iq2_xxs(const GgufBlocks& blocks);
Value decode_iq2_xs(const GgufBlocks& blocks);
Value decode_iq2_s(const GgufBlocks& blocks);
Value decode_iq3_xxs(const GgufBlocks& blocks);
Value decode_iq3_s(const GgufBlocks& blocks);
Value decode_iq1_s(const GgufBlocks& blocks);
Value decode_iq1_m(const GgufBlocks& blocks);

}  // namespace onnxfuse::ops
