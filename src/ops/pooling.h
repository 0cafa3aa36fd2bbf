#pragma once

#include "ops/context.h"

namespace onnxfuse::ops {

Data max_pool(OpContext& op);
Value average_pool(OpContext& op);

}  // namespace onnxfuse::ops
