#pragma once

#include "backend/cuda/runtime/resources.h"

namespace onnxfuse::backend::cuda {

/// A run that is queued on a stream; or, if that stream is being captured, recorded into the
/// caller's graph.
std::unique_ptr<Run> begin_run(Resources& resources, const RunRequest& request);

}  // namespace onnxfuse::backend::cuda
