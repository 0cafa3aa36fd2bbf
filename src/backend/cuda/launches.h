// The calls for which the GPU has one kernel, and so no rows in its table.
#pragma once

#include "backend/cuda/runtime/setting.h"

namespace onnxfuse::backend::cuda {

LaunchPtr bind_scatter(const Call& call, const Binder& binder, const Setting& setting);
LaunchPtr bind_scan(const Call& call, const Binder& binder, const Setting& setting);
LaunchPtr bind_sort(const Call& call, const Binder& binder, const Setting& setting);
LaunchPtr bind_find(const Call& call, const Binder& binder, const Setting& setting);
LaunchPtr bind_suppress(const Call& call, const Binder& binder, const Setting& setting);

}  // namespace onnxfuse::backend::cuda
