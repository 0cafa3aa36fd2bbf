#pragma once

#include "runtime/session/session_core.h"

namespace onnxfuse::runtime {

/// Each step's median over several runs, against a roofline that is measured under the session's
/// own options.
Profile profile(SessionCore& session, const ValueFeeds& feeds, const RunOptions& options);

}  // namespace onnxfuse::runtime
