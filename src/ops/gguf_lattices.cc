#include <map>

#include "ir/encoding.h"
#include "ops/gguf_blocks.h"
#include "ops/gguf_codebooks.h"

namespace onnxfuse::ops {
namespace {

Tensor make_lattice(int width, const std::vector<int>& values, int bits, std::string_view digits) {
  std::vector<int8_t> coordinates;
  for (size_t at = 0; at < digits.size(); at += 2) {
    const int byte = std::stoi(std::string(digits.substr(at, 2)), nullptr, 16);
    for (int shift = 0; shift < 8; shift += bits)
      coordinates.push_back(static_cast<int8_t>(values[byte >> shift & ((1 << bits) - 1)]));
  }
  return Tensor::from(coordinates, {std::ssize(coordinates) / width, width});
}

// The coordinates of the points that `numbers` name, side by side.
Value points_of(std::string_view lattice, Value numbers) {
#define ONNXFUSE_LATTICE(name, ...) {#name, make_lattice(__VA_ARGS__)},
  static const std::map<std::string_view, Tensor> lattices{
      ONNXFUSE_GGUF_CODEBOOKS(ONNXFUSE_LATTICE)};
#undef ONNXFUSE_LATTICE
  // A back end takes over the weights that it is given, so no two sessions share one.
  const auto own = std::make_shared<Weight>(lattices.at(lattice));
  return as_real(
      merge_axes(take(numbers.builder().constant(own), cast(numbers, DType::Int64), 0), 1, 3));
}

Value with_signs(Value values, Value sign_bytes) {
  return where(equal(bit_fields(sign_bytes, 1, 8), 0), values, -values);
}

// Seven signs, and an eighth that makes the number of minuses even.
Value with_parity(Value signs) {
  Value parity = signs ^ (signs >> 4);
  parity = parity ^ (parity >> 2);
  return signs | ((parity ^ (parity >> 1)) & 1) << 7;
}

Value centred_scales(const GgufBlocks& blocks, Value codes, double unit) {
  return blocks.half(0) * (as_real(codes) + 0.5) * unit;
}

Value odd_scales(Value factor, Value codes) { return factor * as_real(codes * 2 + 1); }

// Each word holds four sets of seven signs, and in its top four bits a scale.
Value with_words(const GgufBlocks& blocks, Value points, int offset, int stride, double unit) {
  const Value scales = centred_scales(blocks, blocks.integers(offset + 3, 8, 1, stride) >> 4, unit);
  const Value signs = bit_fields(blocks.integers(offset, 8, 4, stride) & 0xFFFFFFF, 7, 4);
  return with_signs(scaled_by(scales, points), with_parity(signs));
}

// The lattice of one bit is moved an eighth to either side.
Value shifted_points(Value numbers, Value is_below) {
  const Value points = points_of("iq1s", numbers);
  return points + where(equal(stretched(is_below, 256), 0), full_like(points, 0.125), -0.125);
}

}  // namespace

Value decode_iq2_xxs(const GgufBlocks& blocks) {
  const Value numbers =
      merge_axes(slice(split_axis(blocks.integers(2, 64), 1, {8, 8}), 2, 0, 4), 1, 3);
  return with_words(blocks, points_of("iq2xxs", numbers), 6, 8, 0.25);
}

Value decode_iq2_xs(const GgufBlocks& blocks) {
  const Value words = blocks.integers(2, 32, 2);
  const Value scales = centred_scales(blocks, blocks.planes(66, 16, 4, 1), 0.25);
  return with_signs(scaled_by(scales, points_of("iq2xs", words & 511)), with_parity(words >> 9));
}

Value decode_iq2_s(const GgufBlocks& blocks) {
  const Value numbers = blocks.integers(2, 32) | blocks.planes(66, 32, 2, 1) << 8;
  const Value scales = centred_scales(blocks, blocks.planes(74, 16, 4, 1), 0.25);
  return with_signs(scaled_by(scales, points_of("iq2s", numbers)), blocks.integers(34, 32));
}

Value decode_iq3_xxs(const GgufBlocks& blocks) {
  return with_words(blocks, points_of("iq3xxs", blocks.integers(2, 64)), 66, 4, 0.5);
}

Value decode_iq3_s(const GgufBlocks& blocks) {
  const Value numbers = blocks.integers(2, 64) | blocks.planes(66, 64, 1, 1) << 8;
  const Value scales = odd_scales(blocks.half(0), blocks.planes(106, 8, 4, 1));
  return with_signs(scaled_by(scales, points_of("iq3s", numbers)), blocks.integers(74, 32));
}

Value decode_iq1_s(const GgufBlocks& blocks) {
  const Value words = blocks.integers(34, 8, 2);
  const Value numbers = blocks.integers(2, 32) | bit_fields(words, 3, 4) << 8;
  return scaled_by(odd_scales(blocks.half(0), (words >> 12) & 7),
                   shifted_points(numbers, words >> 15));
}

// The block's own scale is spread over the top four bits of four words.
Value decode_iq1_m(const GgufBlocks& blocks) {
  const Value words = blocks.integers(48, 4, 2);
  const Value bits = sum((words >> 12) << cast(words.builder().iota(4) * 4, DType::Int32), {1});
  const Value factor = as_real(reinterpret(cast(bits, DType::UInt16), DType::Float16));
  const Value high = blocks.planes(32, 32, 4, 1);
  return scaled_by(odd_scales(factor, bit_fields(words, 3, 4)),
                   shifted_points(blocks.integers(0, 32) | (high & 7) << 8, high >> 3));
}

}  // namespace onnxfuse::ops
