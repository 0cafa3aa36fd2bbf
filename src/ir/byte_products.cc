#include "ir/byte_products.h"

#include "core/util.h"
#include "ir/convolution.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::ir {
namespace {

bool is_centred(const Bytes& x) {
  const std::optional<Scalar> zero = uniform_value(x.zero.node());
  return zero && known_equal(*zero, 0);
}

}  // namespace

Bytes as_bytes_of(DType type, const Bytes& x) {
  if (x.codes.type() == type) return x;
  const int shift = type == DType::UInt8 ? 128 : -128;
  return {cast(cast(x.codes, DType::Int32) + shift, type), x.zero + shift};
}

// (a - p)(b - q) is ab - p(b - q) - aq.
Value centred_matmul(const Bytes& left, const Bytes& right) {
  const Bytes a = as_bytes_of(DType::UInt8, left);
  const Bytes b = as_bytes_of(DType::Int8, right);
  Value product = matmul(a.codes, b.codes);
  if (!is_centred(a))
    product = product - a.zero * sum(cast(b.codes, DType::Int32) - b.zero, {b.codes.rank() - 2});
  if (!is_centred(b))
    product = product - sum(cast(a.codes, DType::Int32), {a.codes.rank() - 1}) * b.zero;
  return product;
}

// Likewise, with the image padded by its zero point.
Value centred_convolution(const Bytes& image, const Bytes& filters, const Conv& conv,
                          const Dims& sizes) {
  const Bytes a = as_bytes_of(DType::UInt8, image);
  const Bytes b = as_bytes_of(DType::Int8, filters);
  const auto convolved = [&](Value weights) {
    return convolve_bytes(a.codes, weights, cast(a.zero, DType::UInt8), conv, sizes);
  };
  const std::vector<int> depth = integers(1, b.codes.rank());
  Value product = convolved(b.codes);
  if (!is_centred(a))
    product = product - a.zero * squeeze(sum(cast(b.codes, DType::Int32) - b.zero, depth), depth);
  if (is_centred(b)) return product;

  Dims shape = b.codes.shape();
  const Dim count = std::exchange(shape[0], conv.groups);
  const Value sums = convolved(full(a.codes.builder(), DType::Int8, shape, 1));
  const Value zeros =
      squeeze(broadcast_to(b.zero, concatenated({count}, Dims(depth.size(), 1))), depth);
  return product - repeat(sums, sums.rank() - 1, count / conv.groups) * zeros;
}

}  // namespace onnxfuse::ir
