// The CPU's launch for each kind of step.
#pragma once

#include "backend/cpu/packed_matrix.h"
#include "backend/launch.h"
#include "platform/thread_pool.h"

namespace onnxfuse::backend::cpu {

LaunchPtr bind_kernel(const Kernel& kernel, const Binder& binder, ThreadPool& pool);
LaunchPtr bind_matmul(const Call& call, const Binder& binder, ThreadPool& pool,
                      PackedWeights& packed);
LaunchPtr bind_convolution(const Call& call, const Binder& binder, ThreadPool& pool,
                           PackedWeights& packed);
LaunchPtr bind_depthwise(const Call& call, const Binder& binder, ThreadPool& pool);
LaunchPtr bind_attention(const Call& call, const Binder& binder, ThreadPool& pool);
LaunchPtr bind_scatter(const Call& call, const Binder& binder, ThreadPool& pool);
LaunchPtr bind_scan(const Call& call, const Binder& binder, ThreadPool& pool);
LaunchPtr bind_sort(const Call& call, const Binder& binder, ThreadPool& pool);

}  // namespace onnxfuse::backend::cpu
