// The GPU's attention.
#pragma once

#include "backend/cuda/runtime/setting.h"
#include "backend/table.h"

namespace onnxfuse::backend::cuda {

TableRow flash_attention_row(const Setting& setting);

}  // namespace onnxfuse::backend::cuda
