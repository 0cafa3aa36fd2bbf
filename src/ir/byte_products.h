// Products of bytes less their zero points, as the products of plain bytes that processors have.
#pragma once

#include "ir/builder.h"

namespace onnxfuse::ir {

/// The integers `codes - zero`.
struct Bytes {
  Value codes;  // Int8 or uint8.
  Value zero;   // Int32. It broadcasts with the codes, and is the same all along the depth.
};

/// With codes of `type`. The zero point moves with them.
Bytes as_bytes_of(DType type, const Bytes& x);

/// These two give int32. An image has a scalar zero point.
Value centred_matmul(const Bytes& left, const Bytes& right);
Value centred_convolution(const Bytes& image, const Bytes& filters, const Conv& conv,
                          const Dims& sizes);

}  // namespace onnxfuse::ir
