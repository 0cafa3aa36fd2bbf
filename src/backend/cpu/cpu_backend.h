#pragma once

#include "backend/backend.h"
#include "onnxfuse/session.h"

namespace onnxfuse::backend::cpu {

std::unique_ptr<Backend> make_backend(const Options& options);

/// As in "2 cores, AVX3".
std::string describe_processor();

}  // namespace onnxfuse::backend::cpu
