#pragma once

#include "backend/cuda/runtime/setting.h"
#include "backend/table.h"

namespace onnxfuse::backend::cuda {

Table make_table(const Setting& setting);

}  // namespace onnxfuse::backend::cuda
