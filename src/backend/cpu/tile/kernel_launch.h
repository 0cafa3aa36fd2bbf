#pragma once

#include "backend/launch.h"
#include "platform/thread_pool.h"

namespace onnxfuse::backend::cpu {

LaunchPtr bind_kernel(const Kernel& kernel, const Binder& binder, ThreadPool& pool);

}  // namespace onnxfuse::backend::cpu
