#pragma once

#include "backend/cuda/runtime/setting.h"

namespace onnxfuse::backend::cuda {

LaunchPtr bind_kernel(const Kernel& kernel, const Binder& binder, const Setting& setting);

}  // namespace onnxfuse::backend::cuda
