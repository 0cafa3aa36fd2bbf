// The narrow types, which kernels only move, as arithmetic on their bits.
#pragma once

#include "ir/math.h"

namespace onnxfuse::ir {

/// A narrow float as float32, a narrow integer as int32, and anything else as it is.
Value decode(Value x);

struct Rounding {
  bool saturates = true;
  std::string mode = "up";  // For float8_e8m0fnu; all others round to nearest.
};

/// A number as any type. Narrow integers wrap.
Value encode(Value x, DType type, const Rounding& rounding = {});

/// Between types of one size. A half-precision NaN does not keep its payload.
Value reinterpret(Value x, DType type);

/// The codes of which `x`, perhaps through views, is the `decode`, if they are narrow floats.
std::optional<Value> narrow_floats_behind(Value x);

/// Each run of `count` integer codes along `axis` as one, with the first in its lowest `bits`.
Value join_fields(Value codes, int axis, int bits, int count);

}  // namespace onnxfuse::ir
