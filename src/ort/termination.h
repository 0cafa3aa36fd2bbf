// `RunOptions.terminate`, which ONNX Runtime itself looks at only between nodes.
#pragma once

#include "ort/boundary.h"

namespace onnxfuse::ort {

/// Names the options of the run that the calling thread is in, or null when that ends.
void enter_run(const OrtRunOptions* options);

/// Throws `CancelledError` if they ask for it.
void check_termination();

}  // namespace onnxfuse::ort
