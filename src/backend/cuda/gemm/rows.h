// The GPU's products.
#pragma once

#include "backend/cuda/runtime/setting.h"
#include "backend/table.h"

namespace onnxfuse::backend::cuda {

TableRow cublaslt_row(const Setting& setting);

/// Throws `DeviceError` if the library is missing.
std::string cublas_version();

}  // namespace onnxfuse::backend::cuda
