#pragma once

#include <filesystem>

#include "model/npz.h"
#include "onnxfuse/tensor.h"

namespace onnxfuse::model {

/// See `Tensor::load_all`.
NamedTensors read_tensors(const std::filesystem::path& path);

/// See `Tensor::save`. The tensor is dense and on the host.
void write_tensor(const Tensor& dense, const std::filesystem::path& path);

}  // namespace onnxfuse::model
