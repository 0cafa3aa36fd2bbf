#pragma once

#include "runtime/session/session_core.h"

namespace onnxfuse::runtime {

/// See `Session::warm`.
void warm(SessionCore& session, const AxisSizes& sizes, const Feeds& given,
          const RunOptions& options);

}  // namespace onnxfuse::runtime
