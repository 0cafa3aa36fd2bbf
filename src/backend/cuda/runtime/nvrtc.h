#pragma once

#include <string>

#include "platform/digest.h"

namespace onnxfuse::backend::cuda {

/// As in "13.0". Throws `DeviceError` if NVRTC is missing.
std::string nvrtc_version();

/// Machine code for `source`, which follows the prelude. For a GPU that is only emulated it is
/// PTX, which the driver compiles for the real one.
std::string compile_cubin(const std::string& source, int architecture);

/// Covers everything that the result of `compile_cubin` depends on.
Digest cubin_key(const std::string& source, int architecture);

}  // namespace onnxfuse::backend::cuda
