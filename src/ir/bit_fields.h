#pragma once

#include "ir/builder.h"

namespace onnxfuse::ir {

/// Each run of `count` int32 codes along `axis` as one, with the first in its lowest `bits`.
Value join_fields(Value codes, int axis, int bits, int count);

}  // namespace onnxfuse::ir
