#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

/// The fields of each byte as int32, lowest first, along a new axis.
Value unpack_fields(Value bytes, int axis, int64_t bits);

/// The first `count` codes along the last axis, which holds several in each byte, lowest first.
Value unpack_last_axis(Value bytes, int64_t bits, Dim count);

/// The inverse, from int32 codes that fill whole bytes.
Value pack_last_axis(Value codes, int64_t bits);

/// `table` at each of `indices`, which are in range.
Value look_up(const std::vector<double>& table, Value indices);

}  // namespace onnxfuse::ops
