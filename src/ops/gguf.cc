// DequantizePacked: GGUF's formats, as arithmetic on the bytes of their blocks.
#include "ir/encoding.h"
#include "ops/gguf_blocks.h"
#include "ops/operator.h"
#include "ops/packing.h"

namespace onnxfuse::ops {

Value GgufBlocks::integers(int offset, int count, int width, int stride) const {
  const auto byte = [&](int place) {
    return cast(slice(bytes_, 1, offset + place, count, stride != 0 ? stride : width),
                DType::Int32);
  };
  Value result = byte(0);
  for (int place = 1; place < width; ++place) result = result | byte(place) << 8 * place;
  return result;
}

Value GgufBlocks::signed_bytes(int offset, int count) const {
  return (integers(offset, count) ^ 128) - 128;
}

Value GgufBlocks::half(int offset) const {
  return compact(as_real(reinterpret(cast(integers(offset, 1, 2), DType::UInt16), DType::Float16)));
}

Value GgufBlocks::planes(int offset, int count, int bits, int run) const {
  const int bytes = count * bits / 8;
  return merge_axes(
      unpack_fields(split_axis(slice(bytes_, 1, offset, bytes), 1, {bytes / run, run}), 2, bits), 1,
      4);
}

Value bit_fields(Value x, int bits, int count, int first) {
  const Value shifts = cast(x.builder().iota(count) * bits + first, DType::Int32);
  return merge_axes((unsqueeze(x, {2}) >> shifts) & ((1 << bits) - 1), 1, 3);
}

Value stretched(Value x, Dim columns) { return repeat(x, 1, columns / x.size(1)); }

namespace {

using Blocks = const GgufBlocks&;

Value five_bit_codes(Blocks b, int offset) {
  return b.planes(offset + 4, 32, 4, 16) | b.planes(offset, 32, 1, 1) << 4;
}

Value nonlinear_levels(Value codes) {
  return look_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, codes);
}

// Twice the value of a float4, so that each is whole; the scales are halved to match.
Value doubled_float4(Value codes) {
  return look_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, codes);
}

Value decode_q2_k(Blocks b) {
  const Value both = b.integers(0, 16);
  return scaled_by(b.half(80) * as_real(both & 15), b.planes(16, 256, 2, 32)) -
         stretched(b.half(82) * as_real(both >> 4), 256);
}

Value decode_q3_k(Blocks b) {
  const Value scales = (b.planes(96, 16, 4, 8) | b.planes(104, 16, 2, 4) << 4) - 32;
  return scaled_by(b.half(108) * as_real(scales),
                   (b.planes(32, 256, 2, 32) | b.planes(0, 256, 1, 32) << 2) - 4);
}

// Eight scales and eight minimums of six bits. The first four of each have a byte to themselves,
// whose spare bits top up a nibble for each of the rest.
Value with_six_bit_scales(Blocks b, Value codes) {
  const auto six_bits = [&](int offset, Value nibbles) {
    const Value own = b.integers(offset, 4);
    return as_real(ir::concat({own & 63, nibbles | (own >> 6) << 4}, 1));
  };
  const Value rest = b.integers(12, 4);
  return scaled_by(b.half(0) * six_bits(4, rest & 15), codes) -
         stretched(b.half(2) * six_bits(8, rest >> 4), 256);
}

Value decode_q6_k(Blocks b) {
  return scaled_by(b.half(208) * as_real(b.signed_bytes(192, 16)),
                   (b.planes(0, 256, 4, 64) | b.planes(128, 256, 2, 32) << 4) - 32);
}

Value decode_iq4_xs(Blocks b) {
  const Value scales = (b.planes(4, 8, 4, 1) | b.planes(2, 8, 2, 1) << 4) - 32;
  return scaled_by(b.half(0) * as_real(scales), nonlinear_levels(b.planes(8, 256, 4, 16)));
}

// A byte is a fraction of 256, whose digits in base three are the codes.
Value decode_tq1_0(Blocks b) {
  Values runs;
  for (const auto& [offset, bytes, digits] : {std::tuple(0, 32, 5), {32, 16, 5}, {48, 4, 4}}) {
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3)
      runs.push_back(((b.integers(offset, bytes) * power & 255) * 3 >> 8) - 1);
  }
  return scaled_by(b.half(52), ir::concat(runs, 1));
}

// Unlike float8_e8m0fnu, the exponent has no NaN.
Value decode_mxfp4(Blocks b) {
  const Value exponent = b.integers(0);
  const Value bits = where(exponent < 2, 0x200000 << exponent, (exponent - 1) << 23);
  return scaled_by(bitcast(bits, DType::Float32), doubled_float4(b.planes(1, 32, 4, 16)));
}

// A scale is float8_e4m3fn without its sign. What would be NaN is 0, or with the sign set, 480.
Value decode_nvfp4(Blocks b) {
  const Value codes = b.integers(0, 4);
  const Value finite = decode(cast(codes & 127, DType::Float8E4M3FN));
  const Value scales = where(equal(codes, 127), 0, where(equal(codes, 255), 480, finite));
  return scaled_by(scales * 0.5, doubled_float4(b.planes(4, 64, 4, 8)));
}

struct GgufFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Value (*decode)(Blocks);
};

constexpr auto kGgufFormats = std::to_array<GgufFormat>({
    {"gguf:q4_0", 32, 18,
     [](Blocks b) { return scaled_by(b.half(0), b.planes(2, 32, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](Blocks b) { return scaled_by(b.half(0), b.planes(4, 32, 4, 16)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](Blocks b) { return scaled_by(b.half(0), five_bit_codes(b, 2) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](Blocks b) { return scaled_by(b.half(0), five_bit_codes(b, 4)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](Blocks b) { return scaled_by(b.half(0), b.signed_bytes(2, 32)); }},
    {"gguf:q8_1", 32, 36, [](Blocks b) { return scaled_by(b.half(0), b.signed_bytes(4, 32)); }},
    {"gguf:q2_k", 256, 84, decode_q2_k},
    {"gguf:q3_k", 256, 110, decode_q3_k},
    {"gguf:q4_k", 256, 144,
     [](Blocks b) { return with_six_bit_scales(b, b.planes(16, 256, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](Blocks b) {
       return with_six_bit_scales(b, b.planes(48, 256, 4, 32) | b.planes(16, 256, 1, 32) << 4);
     }},
    {"gguf:q6_k", 256, 210, decode_q6_k},
    {"gguf:q8_k", 256, 292,
     [](Blocks b) {
       return scaled_by(bitcast(b.integers(0, 1, 4), DType::Float32), b.signed_bytes(4, 256));
     }},
    {"gguf:iq2_xxs", 256, 66, decode_iq2_xxs},
    {"gguf:iq2_xs", 256, 74, decode_iq2_xs},
    {"gguf:iq3_xxs", 256, 98, decode_iq3_xxs},
    {"gguf:iq1_s", 256, 50, decode_iq1_s},
    {"gguf:iq4_nl", 32, 18,
     [](Blocks b) { return scaled_by(b.half(0), nonlinear_levels(b.planes(2, 32, 4, 16))); }},
    {"gguf:iq3_s", 256, 110, decode_iq3_s},
    {"gguf:iq2_s", 256, 82, decode_iq2_s},
    {"gguf:iq4_xs", 256, 136, decode_iq4_xs},
    {"gguf:iq1_m", 256, 56, decode_iq1_m},
    {"gguf:tq1_0", 256, 54, decode_tq1_0},
    {"gguf:tq2_0", 256, 66,
     [](Blocks b) { return scaled_by(b.half(64), b.planes(0, 256, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17, decode_mxfp4},
    {"gguf:nvfp4", 64, 36, decode_nvfp4},
    {"gguf:q1_0", 128, 18,
     [](Blocks b) { return scaled_by(b.half(0), b.planes(2, 128, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](Blocks b) { return scaled_by(b.half(0), b.planes(2, 64, 2, 1) - 1); }},
});

Value dequantize_packed(OpContext& op) {
  const auto* format = std::ranges::find(kGgufFormats, op.text("format", ""), &GgufFormat::name);
  if (format == kGgufFormats.end()) op.reject(R"(attribute "format" is empty)");
  const Dims shape = *op.dims(op.input_count(), "shape");
  if (shape.empty() || shape.back() % format->elements != 0 ||
      std::ranges::any_of(shape, [](Dim size) { return size < 0; }))
    op.reject("its shape is {}; the rows must be whole blocks of {} elements", ir::text(shape),
              format->elements);
  const Dim count = product(shape) / format->elements;
  const Value bytes = reshape(op.input_shaped(0, {count * format->bytes}), {count, format->bytes});
  return promote(reshape(format->decode(GgufBlocks(bytes)), shape), op.output_type());
}

}  // namespace

Table gguf_operators() {
  static const std::string attributes =
      fmt::format("format:{}! output_dtype:int shape:ints!",
                  join(kGgufFormats, "|", std::mem_fn(&GgufFormat::name)));
  return {{"DequantizePacked",
           29,
           "uint8 -> T=@output_dtype|float32",
           {kFloats},
           attributes,
           dequantize_packed}};
}

}  // namespace onnxfuse::ops
