// The GPU's convolutions.
#pragma once

#include "backend/cuda/runtime/setting.h"
#include "backend/table.h"

namespace onnxfuse::backend::cuda {

TableRow cudnn_row(const Setting& setting);

/// Throws `DeviceError` if the library is missing.
std::string cudnn_version();

}  // namespace onnxfuse::backend::cuda
