// NVIDIA's libraries, as rows of the table.
#pragma once

#include "backend/cuda/runtime/setting.h"
#include "backend/table.h"

namespace onnxfuse::backend::cuda {

TableRow cublaslt_row(const Setting& setting);
TableRow cudnn_row(const Setting& setting);

/// These throw `DeviceError` if the library is missing.
std::string cublas_version();
std::string cudnn_version();

bool has_cudnn();

}  // namespace onnxfuse::backend::cuda
