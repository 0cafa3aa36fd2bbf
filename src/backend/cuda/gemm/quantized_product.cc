// The rows for quantised weights, and the one packed form that all their kernels read.
#include "backend/cuda/gemm/bound_product.h"
#include "backend/cuda/gemm/rows.h"
#include "backend/quantized_weights.h"
#include "core/util.h"
#include "ir/encoding.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend::cuda {
namespace {

using ir::Dim;

// Of a strip's columns, and of the weights in a lane's word.
constexpr int64_t kEight = 8;

ir::Value padded_to(ir::Value matrix, Dim rows, Dim columns) {
  return pad_axis(pad_axis(matrix, 0, 0, rows - matrix.size(0)), 1, 0, columns - matrix.size(1));
}

// A row of words for each strip, in the order in which `CodedStrip` gives them to a warp's lanes.
ir::Value packed_codes(ir::Value codes, int bits) {
  const Dim strips = codes.size(0) / kStripWidth;
  enum Axis : uint8_t { Strip, Side, Column, Step, Half, Lane, Pair, Member };
  const ir::Value split =
      reshape(codes, {strips, 2, kEight, codes.size(1) / kCodedDepth, 2, 4, 4, 2});
  const ir::Value ordered =
      bits == 8 ? transpose(split, {Strip, Step, Side, Column, Lane, Half, Pair, Member})
                : transpose(split, {Strip, Step, Column, Lane, Side, Half, Pair, Member});
  // The members of a pair lie in the two halves of a word, so that one mask takes both.
  const int pairs = 16 / bits;
  const ir::Value words = reshape(ordered, {codes.size() / (2 * pairs), pairs, 2});
  const ir::Value halves = ir::join_fields(words, 1, bits, pairs);
  return reshape(ir::join_fields(halves, 2, 16, 2), {codes.size(0), codes.size(1) * bits / 32});
}

// Rows that may be rough become bfloat16, which has the range of float32.
DType row_type_for(ir::Value call) {
  const bool is_rough = call.node().as<ir::MatMul>()->accuracy == ir::MatMul::Accuracy::Rough;
  return call.type() == DType::Float32 && is_rough ? DType::BFloat16 : call.type();
}

// Of a float32.
ir::Value half_of_bits(ir::Value x, int half) {
  return cast(bitcast(x, DType::Int32) >> 16 * half, DType::UInt16);
}

// As `CodedPacket` has them.
ir::Values parameters_of(const QuantizedWeights& weights, DType type) {
  const ir::Value scale = cast(weights.for_each_block(weights.scale), type);
  const ir::Value zero = cast(weights.for_each_block(weights.zero), type);
  const bool has_own_zeros = weights.coding().common_zero == ir::Coding::kOwnZeros;
  if (is_half(type)) return has_own_zeros ? ir::Values{scale, zero} : ir::Values{scale};
  const ir::Value high = half_of_bits(scale, 1);
  const ir::Value low = half_of_bits(scale, 0);
  return has_own_zeros ? ir::Values{high, half_of_bits(zero, 1), low, low} : ir::Values{high, low};
}

ir::Value with_packed_strips(ir::Value call) {
  const QuantizedWeights weights = *as_quantized_weights(call);
  ir::MatMul product = *call.node().as<ir::MatMul>();
  product.coding = weights.coding();
  const Dim columns = divide_up(call.size(1), kStripWidth) * kStripWidth;
  const Dim depth = divide_up(call.operand(0).size(1), kCodedDepth) * kCodedDepth;
  const Dim blocks = divide_up(depth, weights.block);

  ir::Values parts;
  for (const ir::Value parameter : parameters_of(weights, row_type_for(call))) {
    const ir::Value each = padded_to(parameter, columns, blocks);
    parts.push_back(
        transpose(split_axis(each, 0, {columns / kStripWidth, 2, kEight}), {0, 3, 2, 1}));
  }
  const ir::Value codes = merge_axes(weights.codes_by_block(), 1, 3);
  const ir::Value words = packed_codes(padded_to(codes, columns, depth), weights.bits);
  const ir::Value padded =
      call.builder().add(product, call.type(), {call.size(0), columns},
                         {pad_axis(cast(weights.rows_by_block(), row_type_for(call)), 1, 0,
                                   depth - call.operand(0).size(1)),
                          transpose(compact(words), {1, 0}), compact(ir::concat(parts, 3))});
  return slice(padded, 1, 0, call.size(1));
}

// Strips lie one after another in both the codes and their parameters.
ir::Value joined_strips(const ir::Values& calls) {
  const auto joined = [&](auto part) { return compact(ir::concat(map_to_vector(calls, part), 0)); };
  const ir::Value words = joined([](ir::Value call) { return transpose(call.operand(1), {1, 0}); });
  const ir::Value first = calls[0];
  return first.builder().add(first.node().primitive, first.type(), {first.size(0), words.size(0)},
                             {first.operand(0), transpose(words, {1, 0}),
                              joined([](ir::Value call) { return call.operand(2); })});
}

// Sums are scaled once for each half of a step.
bool has_packable_weights(ir::Value call, const GpuTraits& gpu) {
  const std::optional<QuantizedWeights> weights = as_quantized_weights(call);
  if (!weights) return false;
  if (is_half(row_type_for(call))) return weights->block % kEight == 0;
  return gpu.architecture >= 80 && !weights->levels && weights->block % (kCodedDepth / 2) == 0 &&
         weights->has_whole_zeros();
}

}  // namespace

TableRow quantized_product_row(MainLoop loop, const Setting& setting) {
  TableRow row = own_product_row(loop, setting);
  Implementation& rules = row.rules;
  rules.name = loop == MainLoop::Wgmma ? "wgmma_quantized" : "mma_quantized";
  rules.summary = "floats times quantised weights, which are expanded in registers";
  rules.accepts = [&setting](ir::Value call) { return has_packable_weights(call, setting.gpu); };
  rules.is_preferred = has_large_weights;
  rules.lower = with_packed_strips;
  rules.join = joined_strips;
  rules.multiplies_float8 = false;
  rules.reads_in_place = [](int operand, const Region& region) {
    return operand > 0 || region.is_contiguous(-1);
  };
  return row;
}

}  // namespace onnxfuse::backend::cuda
