#pragma once

#include "backend/backend.h"

namespace onnxfuse::backend {

/// A loop on any back end: one binding of its body, run again and again at shifting addresses.
LaunchPtr bind_loop(Backend& backend, const Call& call, const Binder& binder);

}  // namespace onnxfuse::backend
