// The calls for which the CPU has one kernel, and so no rows in its table.
#pragma once

#include "backend/launch.h"
#include "platform/thread_pool.h"

namespace onnxfuse::backend::cpu {

LaunchPtr bind_scatter(const Call& call, const Binder& binder, ThreadPool& pool);
LaunchPtr bind_scan(const Call& call, const Binder& binder, ThreadPool& pool);
LaunchPtr bind_sort(const Call& call, const Binder& binder, ThreadPool& pool);
LaunchPtr bind_find(const Call& call, const Binder& binder, ThreadPool& pool);
LaunchPtr bind_determinant(const Call& call, const Binder& binder, ThreadPool& pool);
LaunchPtr bind_suppress(const Call& call, const Binder& binder, ThreadPool& pool);

}  // namespace onnxfuse::backend::cpu
