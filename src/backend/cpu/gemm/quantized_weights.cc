// The rows for quantised weights, whose codes are packed as they are.
#include "backend/quantized_weights.h"

#include "backend/cpu/gemm/rows.h"
#include "core/util.h"
#include "ir/encoding.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend::cpu {
namespace {

using ir::Value;

bool has_quantized_weights(Value call) {
  const std::optional<QuantizedWeights> weights = as_quantized_weights(call);
  return weights && weights->block % (32 / weights->bits) == 0;
}

// In the layout that `ir::Coding` describes, with the depth last.
Value packed_words(const QuantizedWeights& weights) {
  const int last = weights.leading + 1;
  const auto header = [&](Value parameter) {
    return bitcast(unsqueeze(weights.for_each_block(parameter), {last}), DType::Int32);
  };
  const Value words =
      ir::join_fields(weights.codes_by_block(), last, weights.bits, 32 / weights.bits);
  ir::Values parts{header(weights.scale), header(weights.zero), words};
  if (weights.coding().header_words() == 1) parts.erase(parts.begin() + 1);
  return merge_axes(ir::concat(parts, last), last - 1, last + 1);
}

template <typename Product>
Value with_packed_weights(Value call) {
  const QuantizedWeights weights = *as_quantized_weights(call);
  ir::Values operands = call.operands();
  const Value words = packed_words(weights);
  operands[0] = widen(weights.rows_by_block());
  operands[1] = std::same_as<Product, ir::MatMul> ? transpose(words, {1, 0}) : words;
  Product product = *call.node().as<Product>();
  product.coding = weights.coding();
  return call.builder().add(product, call.type(), call.shape(), operands);
}

}  // namespace

TableRow bytes_by_nibbles_row(ThreadPool& pool, PackedWeights& packed) {
  const auto accepts = [](Value call) {
    if (call.node().as<ir::MatMul>()->accuracy != ir::MatMul::Accuracy::Rough ||
        !has_quantized_weights(call))
      return false;
    const QuantizedWeights weights = *as_quantized_weights(call);
    return weights.bits == 4 && !weights.levels && weights.block % RowBytes::kCount == 0;
  };
  const std::optional<NibbleKernel> nibbles = find_nibble_kernel();
  return {{.name = "bytes_by_nibbles",
           .kind = Implementation::Kind::Product,
           .summary = "rows quantised to bytes, times 4-bit weights, where the model allows it",
           .is_available = nibbles.has_value(),
           .accepts = accepts,
           .is_preferred = has_large_weights,
           .lower = with_packed_weights<ir::MatMul>,
           .reads_in_place = gemm_reads_in_place},
          [&, nibbles](const Call& call, const Binder& binder) {
            const GemmKernel kernel(portable_microkernels(DType::Float32), nibbles);
            return bind_matmul(call, binder, kernel, pool, packed);
          }};
}

TableRow quantized_weights_row(ThreadPool& pool, PackedWeights& packed) {
  return {{.name = "quantized_weights",
           .kind = Implementation::Kind::Product,
           .summary = "floats times quantised weights, which are expanded in the L1 cache",
           .accepts = has_quantized_weights,
           .is_preferred = has_large_weights,
           .lower = with_packed_weights<ir::MatMul>,
           .reads_in_place = gemm_reads_in_place},
          [&](const Call& call, const Binder& binder) {
            const GemmKernel kernel(portable_microkernels(DType::Float32));
            return bind_matmul(call, binder, kernel, pool, packed);
          }};
}

TableRow grouped_quantized_row(ThreadPool& pool, PackedWeights& packed) {
  return {{.name = "grouped_quantized",
           .kind = Implementation::Kind::GroupedProduct,
           .summary = "floats times quantised weights, with the rows sorted by group",
           .accepts = has_quantized_weights,
           .is_preferred = has_large_weights,
           .lower = with_packed_weights<ir::GroupedMatMul>,
           .reads_in_place = gemm_reads_in_place},
          [&](const Call& call, const Binder& binder) {
            const GemmKernel kernel(portable_microkernels(DType::Float32));
            return bind_grouped_matmul(call, binder, kernel, pool, packed);
          }};
}

}  // namespace onnxfuse::backend::cpu
