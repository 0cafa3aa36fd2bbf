#pragma once

#include "onnxfuse/profile.h"
#include "runtime/engine.h"

namespace onnxfuse::runtime {

/// Each step's median over several runs, each of which takes fresh `arguments`. The roofline is
/// measured under the session's `options`.
Profile profile(Engine& engine, Route& route, const Options& options,
                const std::function<RunArguments()>& arguments);

}  // namespace onnxfuse::runtime
