// NumPy's .npy format, in every version.
#pragma once

#include <string>
#include <string_view>

#include "onnxfuse/tensor.h"

namespace onnxfuse::model {

/// A dense copy of the array in `file`, whatever its order and endianness.
Tensor parse_npy(std::string_view file);

/// What precedes the elements of `dense` in a file.
std::string npy_header(const Tensor& dense);

}  // namespace onnxfuse::model
