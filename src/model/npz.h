#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "onnxfuse/tensor.h"

namespace onnxfuse::model {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// The arrays of NumPy's .npz format, which is a zip archive of .npy files.
NamedTensors read_npz(const std::filesystem::path& path);

}  // namespace onnxfuse::model
