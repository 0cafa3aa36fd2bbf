#pragma once

#include "backend/cuda/codegen/variant.h"

namespace onnxfuse::backend::cuda {

/// The CUDA source of a kernel. It needs the prelude of device/*.cuh, and nothing else.
std::string generate_source(const Kernel& kernel, const Variant& variant);

}  // namespace onnxfuse::backend::cuda
