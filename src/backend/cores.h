#pragma once

namespace onnxfuse::backend {

/// The cores that the affinity mask and the container's quota allow.
int available_cores();

}  // namespace onnxfuse::backend
