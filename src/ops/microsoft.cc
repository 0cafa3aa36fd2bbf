// The fused operators that ONNX Runtime's optimisers write, other than attention. They are taken
// apart again, and fuse like any other graph.

#include "ops/activation.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/operator.h"
#include "ops/quantization.h"

namespace onnxfuse::ops {
namespace {

// Input `index`, which has an element for each position along the last axis of `x`.
Value per_feature(OpContext& op, int index, Value x) {
  return widen(op.input_shaped(index, {x.size(-1)}));
}

Value with_bias(OpContext& op, int index, Value x) {
  return op.has_input(index) ? x + per_feature(op, index, x) : x;
}

Value biased_input(OpContext& op) {
  return with_bias(op, 1, widen(op.input_of_rank_at_least(0, op.has_input(1) ? 1 : 0)));
}

Value bias_gelu(OpContext& op) { return exact_gelu(biased_input(op), op.input(0).type()); }
Value fast_gelu(OpContext& op) { return tanh_gelu(biased_input(op), op.input(0).type()); }
Value quick_gelu(OpContext& op) {
  return op.wide(0) * sigmoid(op.wide(0) * op.real("alpha", 1.702F));
}

Value bias_add(OpContext& op) {
  return biased_input(op) + widen(op.input_shaped(2, op.input(0).shape()));
}

Value bias_split_gelu(OpContext& op) {
  const Value x = biased_input(op);
  const int last = x.rank() - 1;
  const Value halves = split_axis(x, last, {2, x.size(last) / 2});
  return pick(halves, last, 0) * exact_gelu(pick(halves, last, 1), op.input(0).type());
}

Value gemm_fast_gelu(OpContext& op) {
  return tanh_gelu(with_bias(op, 2, widen(matmul_with_vectors(op.input(0), op.input(1, 2)))),
                   op.input(0).type());
}

Value gated_add(OpContext& op) {
  const Dims& shape = op.input(0).shape();
  return op.input(0) + op.input_shaped(1, shape) * broadcast_to(op.input(2), shape);
}

Value gated_rms_norm(OpContext& op) {
  const Value x = op.input_of_rank_at_least(0, 1);
  const Dim width = op.input(1, 1).size(0);
  const Value heads = split_axis(widen(x), x.rank() - 1, {x.size(-1) / width, width});
  const Value gate = reshape(widen(op.input_shaped(2, x.shape())), heads.shape());
  const Value unit = heads * inverse_rms(heads, {x.rank()}, op.real("epsilon", 1e-5F)) * op.wide(1);
  return reshape(unit * (op.text("activation", "silu") == "sigmoid" ? sigmoid(gate) : silu(gate)),
                 x.shape());
}

double bert_epsilon(OpContext& op) { return op.real("epsilon", 1e-12F); }

Value skip_sum(OpContext& op, int bias) {
  const Value x = widen(op.input_of_rank_at_least(0, 1));
  return with_bias(op, bias, x + broadcast_to(op.wide(1), x.shape()));
}

Data skip_layer_normalization(OpContext& op) {
  const Value x = skip_sum(op, 4);
  const auto [unit, centre, scale] = standardize(x, {x.rank() - 1}, bert_epsilon(op));
  return {with_bias(op, 3, unit * per_feature(op, 2, x)), centre, scale, x};
}

Data skip_rms_normalization(OpContext& op) {
  const Value x = skip_sum(op, 3);
  const Value scale = inverse_rms(x, {x.rank() - 1}, bert_epsilon(op));
  return {x * scale * per_feature(op, 2, x), full_like(scale, 0), scale, x};
}

Data embed_layer_normalization(OpContext& op) {
  const Value ids = op.input(0, 2);
  const auto look_up = [&](int table, Value indices) {
    return widen(take(op.input(table, 2), checked_position(indices, op.input(table).size(0)), 0));
  };
  Value x = look_up(2, ids);
  x = x + broadcast_to(look_up(3, op.has_input(8) ? op.input(8) : op.builder().iota(ids.size(1))),
                       x.shape());
  if (op.has_input(1)) x = x + broadcast_to(look_up(4, op.input(1)), x.shape());
  const Value lengths =
      op.has_input(7)
          ? squeeze(sum(cast(equal(op.input_shaped(7, ids.shape()), 1), DType::Int32), {1}), {1})
          : full(op.builder(), DType::Int32, {ids.size(0)}, 0);
  return {with_bias(op, 6, standardize(x, {2}, bert_epsilon(op)).value * per_feature(op, 5, x)),
          lengths, x};
}

// Inputs 2 to 6 have their scales 6 places on, and their zero points 11.
Data quantized_embed_layer_normalization(OpContext& op) {
  Data inputs;
  for (int index = 0; index < 8; ++index) {
    const bool is_quantized = index >= 2 && index <= 6 && op.has_input(index);
    inputs.push_back(is_quantized ? dequantized(op, index, index + 6, index + 11)
                                  : op.datum(index));
  }
  OpContext plain = op.with_inputs(std::move(inputs));
  return embed_layer_normalization(plain);
}

Value fused_matmul(OpContext& op) {
  const auto operand = [&](int index, std::string_view swaps, std::string_view moves_batch) {
    Value x = op.input(index);
    if (x.rank() < 2) return x;
    if (op.flag(moves_batch)) x = move_axis(x, 0, x.rank() - 2);
    return op.flag(swaps) ? move_axis(x, x.rank() - 1, x.rank() - 2) : x;
  };
  return widen(matmul_with_vectors(operand(0, "transA", "transBatchA"),
                                   operand(1, "transB", "transBatchB"))) *
         op.real("alpha", 1);
}

}  // namespace

Table microsoft_operators() {
  return {
      {"com.microsoft.Gelu", 1, "T -> T", {kFloats}, "", bias_gelu},
      {"com.microsoft.BiasGelu", 1, "T, T -> T", {kFloats}, "", bias_gelu},
      {"com.microsoft.FastGelu", 1, "T, T? -> T", {kFloats}, "", fast_gelu},
      {"com.microsoft.QuickGelu", 1, "T -> T", {kFloats}, "alpha:float", quick_gelu},
      {"com.microsoft.SkipLayerNormalization",
       1,
       "T, T, T, T?, T? -> T, float32?, float32?, T?",
       {kFloats},
       "epsilon:float",
       skip_layer_normalization},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       1,
       "T, T, T, T? -> T, float32?, float32?, T?",
       {kFloats},
       "epsilon:float",
       skip_rms_normalization},
      {"com.microsoft.EmbedLayerNormalization",
       1,
       "int32, int32?, T, T, T?, T, T, int32?, int32? -> T, int32?, T?",
       {kFloats},
       "epsilon:float mask_index_type:int",
       embed_layer_normalization},
      {"com.microsoft.QEmbedLayerNormalization",
       1,
       "int32, int32?, T, T, T?, T, T, int32?, float32, float32, float32?, float32, float32, T, T, "
       "T?, T, T -> float32, int32",
       {kBytes},
       "epsilon:float",
       quantized_embed_layer_normalization},
      {"com.microsoft.BiasAdd", 1, "T, T, T -> T", {kFloats}, "", bias_add},
      {"com.microsoft.BiasSplitGelu", 1, "T, T -> T", {kFloats}, "", bias_split_gelu},
      {"com.microsoft.GemmFastGelu", 1, "T, T, T? -> T", {kFloats}, "", gemm_fast_gelu},
      {"com.microsoft.GatedAdd", 1, "T, T, T, none? -> T", {kFloats}, "", gated_add},
      {"com.microsoft.GatedRMSNorm",
       1,
       "T, T, T -> T",
       {kFloats},
       "activation:silu|swish|sigmoid epsilon:float",
       gated_rms_norm},
      {"com.microsoft.FusedMatMul",
       1,
       "T, T -> T",
       {kFloats},
       "alpha:float transA:int transB:int transBatchA:int transBatchB:int",
       fused_matmul},
  };
}

}  // namespace onnxfuse::ops
