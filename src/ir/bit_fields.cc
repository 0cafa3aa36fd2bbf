#include "ir/bit_fields.h"

#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::ir {

// Pointwise, for a reduction over so short an axis would leave vectors empty.
Value join_fields(Value codes, int axis, int bits, int count) {
  const auto field = [&](int index) {
    return slice(codes, axis, index, codes.size(axis) / count, count);
  };
  Value words = field(0);
  for (int index = 1; index < count; ++index) words = words | field(index) << index * bits;
  return words;
}

}  // namespace onnxfuse::ir
