#pragma once

#include <filesystem>

#include "onnxfuse/tensor.h"

namespace onnxfuse::model {

/// See `Tensor::load`.
Tensor read_tensor(const std::filesystem::path& path);

/// See `Tensor::save`. The tensor is dense and on the host.
void write_tensor(const Tensor& dense, const std::filesystem::path& path);

}  // namespace onnxfuse::model
