#pragma once

#include <filesystem>
#include <span>

#include "model/graph.h"

namespace onnxfuse::model {

Model load_file(const std::filesystem::path& path);
Model load_bytes(std::span<const std::byte> bytes);

/// Names one of ONNX's element types that onnxfuse does not have.
std::string describe_element_code(int code);

}  // namespace onnxfuse::model
