#pragma once

#include "onnxfuse/report.h"

namespace onnxfuse::runtime {

std::vector<ImplementationInfo> list_implementations();

/// Those that ONNXFUSE_IMPLEMENTATIONS names. Throws `InputError` for a name that no device has.
std::vector<std::string> forced_implementations();

}  // namespace onnxfuse::runtime
