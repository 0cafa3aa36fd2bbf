// Mixtures of experts: a router chooses a few for each token, and only those are multiplied.
#include "ir/encoding.h"
#include "ops/activation.h"
#include "ops/block_quantization.h"
#include "ops/operator.h"
#include "ops/packing.h"
#include "ops/quantization.h"

namespace onnxfuse::ops {
namespace {

Value with_group_bias(OpContext& op, int index, Value product, Dim groups, Value choices) {
  if (!op.has_input(index)) return product;
  return product + take(op.input_shaped(index, {groups, product.size(2)}), choices, 0);
}

Value lower_grouped_matmul(OpContext& op) {
  const Value weights = op.flag("transB") ? op.input(1, 3) : transpose(op.input(1, 3), {0, 2, 1});
  const Value choices = checked_position(op.input(2, 2), weights.size(0));
  return with_group_bias(op, 3, grouped_matmul(unsqueeze(op.input(0, 2), {1}), weights, choices),
                         weights.size(0), choices);
}

/// Both are [tokens, k].
struct Routing {
  Value experts;
  Value shares;
};

// Phi-3.5's router. Each choice competes only with the experts that are left and nearly as good.
Value sparse_mixer_shares(Value logits, Value experts) {
  constexpr double kJitter = 0.01;
  Value rivals = logits;
  Values shares;
  for (const int rank : {0, 1}) {
    const Value expert = slice(experts, 1, rank, 1);
    const Value best = take_along(logits, expert, 1);
    const Value is_far = (best - logits) / max(abs(logits), best) > 2 * kJitter;
    shares.push_back(1 / sum(where(is_far, 0, exp(rivals - best)), {1}));
    rivals = where(equal(logits.builder().iota(logits.size(1)), expert), -HUGE_VAL, rivals);
  }
  return ir::concat(shares, 1);
}

Routing route(OpContext& op, Dim tokens, std::optional<Value> given_shares, bool normalizes) {
  const Value logits = widen(op.input_shaped(1, {tokens, op.input(2, 3).size(0)}));
  const Dim count = op.positive("k", 1);
  if (count > logits.size(1))
    op.reject("k is {}, but it has {} experts", count.text(), logits.size(1).text());
  const Value experts = argsort(logits, 1, count, true);
  if (op.flag("use_sparse_mixer")) {
    if (count != 2) op.reject("its sparse mixer takes 2 experts, not {}", count.text());
    return {experts, sparse_mixer_shares(logits, experts)};
  }
  if (given_shares) {
    const Value shares = take_along(widen(broadcast_to(*given_shares, logits.shape())), experts, 1);
    const Value total = sum(shares, {1});
    return {experts, op.flag("normalize_routing_weights")
                         ? where(equal(total, 0), 0, shares / total)
                         : shares};
  }
  return {experts, normalizes ? softmax(take_along(logits, experts, 1), {1})
                              : take_along(softmax(logits, {1}), experts, 1)};
}

Value swiglu(OpContext& op, Value gate, Value linear) {
  const double limit = op.real("swiglu_limit", HUGE_VALF);
  const bool limits_after = op.flag("swiglu_limit_after_activation");
  if (!limits_after) gate = min(gate, limit);
  const Value opened = gate * sigmoid(gate * op.real("activation_alpha", 1));
  return (limits_after ? min(opened, limit) : opened) *
         (clamp(linear, -limit, limit) + op.real("activation_beta", 0));
}

// `linear` is the third layer's result, if there is one.
Value activate_expert(OpContext& op, Value x, std::optional<Value> linear) {
  const std::string name = op.text("activation_type", "relu");
  if (name.ends_with("glu")) {
    if (!linear) {
      const Dim width = x.size(2) / 2;
      const bool is_interleaved = op.integer("swiglu_fusion") != 2;
      linear = slice(x, 2, is_interleaved ? 1 : width, width, is_interleaved ? 2 : 1);
      x = slice(x, 2, 0, width, is_interleaved ? 2 : 1);
    }
    return name == "swiglu" ? swiglu(op, x, *linear) : tanh_gelu(x, op.input(0).type()) * *linear;
  }
  if (name == "gelu") x = tanh_gelu(x, op.input(0).type());
  if (name == "silu") x = silu(x);
  if (name.starts_with("relu")) x = max(x, 0);
  if (name == "relu2") x = x * x;
  return linear ? x * *linear : x;
}

/// Layer 0, 1 or 2 of the chosen experts, on rows [tokens, 1 or k, depth].
using ExpertLayer = std::function<Value(int layer, Value rows, Value experts)>;

Value mix_experts(OpContext& op, const Routing& routing, bool has_third_layer,
                  const ExpertLayer& apply) {
  const Value x = op.input(0);
  const Value rows = unsqueeze(merge_axes(x, 0, x.rank() - 1), {1});
  const auto layer = [&](int number, Value input) {
    return widen(apply(number, input, routing.experts));
  };
  const Value hidden = activate_expert(
      op, layer(0, rows), has_third_layer ? std::optional(layer(2, rows)) : std::nullopt);
  return reshape(sum(layer(1, promote(hidden, x.type())) * unsqueeze(routing.shares, {2}), {1}),
                 x.shape());
}

Dim token_count(OpContext& op) {
  return product(ir::sizes_of(op.input(0).shape(), 0, op.input_of_rank_at_least(0, 2).rank() - 1));
}

Value expert_weights(OpContext& op, int index) {
  if (op.input(index, 3).size(0) != op.input(2, 3).size(0))
    op.reject("{}, must have as many experts as {}", op.describe(index), op.describe(2));
  return op.input(index);
}

Value mixture_of_experts(OpContext& op) {
  const Routing routing = route(op, token_count(op), {}, op.flag("normalize_routing_weights"));
  return mix_experts(op, routing, op.has_input(6), [&](int layer, Value rows, Value experts) {
    const Value weights = expert_weights(op, 2 + 2 * layer);
    return with_group_bias(op, 3 + 2 * layer, grouped_matmul(rows, weights, experts),
                           weights.size(0), experts);
  });
}

Value integer_expert_layer(OpContext& op, int layer, Value rows, Value experts) {
  const int64_t bits = op.integer(fmt::format("fc{}_expert_weight_bits", layer + 1),
                                  op.integer("expert_weight_bits", 4));
  const Value bytes = expert_weights(op, 2 + 3 * layer);
  const Value given = op.input_of_rank_at_least(3 + 3 * layer, 2);
  const Dim blocks = given.rank() == 2 ? 1 : given.size(2);
  const Dims shape{bytes.size(0), bytes.size(1), blocks};
  std::optional<Value> zero = optional_input(op, 11 + layer);
  if (zero)
    zero = reshape(unpack_last_axis(*zero, bits, zero->rank() == 2 ? shape[1] : blocks), shape);
  const Value weights = field_major_weights(split_axis(bytes, 2, {blocks, bytes.size(2) / blocks}),
                                            bits, reshape(given, shape), zero);
  return grouped_matmul(field_major_rows(rows, bits),
                        merge_axes(promote(weights, rows.type()), 2, 5), experts);
}

Value float_expert_layer(OpContext& op, int layer, Value rows, Value experts) {
  const Value stored = expert_weights(op, 2 + 3 * layer);
  const bool has_nibbles = op.text("quant_type", "") != "fp8";
  // Four-bit weights are [experts, depth, columns], with two columns in a byte.
  Value weights =
      has_nibbles
          ? transpose(float4_values(unpack_last_axis(stored, 4, 2 * stored.size(2))), {0, 2, 1})
          : as_float(stored);
  if (has_nibbles || op.flag("block_size")) {
    Value scales = as_float(op.input(3 + 3 * layer, 3));
    const Dim block =
        has_nibbles ? (op.text("quant_type", "") == "fp4" ? 32 : 16) : op.positive("block_size");
    if (!has_nibbles) scales = spread_blocks(scales, 1, block, weights.size(1));
    weights =
        weights * broadcast_to(spread_blocks(scales, 2, block, weights.size(2)), weights.shape());
  }
  // The third layer has no input of its own for this scale.
  if (has_nibbles || !op.flag("block_size"))
    weights = weights * along_axis(op.input_shaped(15 + layer % 2, {weights.size(0)}), 0, 3);
  return grouped_matmul(rows, promote(weights, rows.type()), experts);
}

Value quantized_mixture_of_experts(OpContext& op) {
  const Routing routing =
      route(op, token_count(op), optional_input(op, 14), op.flag("normalize_routing_weights"));
  const auto multiply =
      op.text("quant_type", "int") == "int" ? integer_expert_layer : float_expert_layer;
  return mix_experts(op, routing, op.has_input(8), [&](int layer, Value rows, Value experts) {
    return with_group_bias(op, 4 + 3 * layer, multiply(op, layer, rows, experts),
                           op.input(2).size(0), experts);
  });
}

}  // namespace

#define EXPERTS                                                       \
  "activation_alpha:float activation_beta:float "                     \
  "activation_type:relu|relu2|gelu|silu|identity|swiglu|geglu k:int " \
  "normalize_routing_weights:int "                                    \
  "swiglu_fusion:0|1|2 swiglu_limit:float swiglu_limit_after_activation:int use_sparse_mixer:int"

Table expert_operators() {
  constexpr TypeSet kReals = kHalves | DType::Float32;
  return {
      {"GroupedMatMul", 29, "T, T, index, T? -> T", {kFloats}, "transB:int", lower_grouped_matmul},
      {"com.microsoft.MoE",
       1,
       "T, T, T, T?, T, T?, T?, T? -> T",
       {kReals},
       EXPERTS,
       mixture_of_experts},
      {"com.microsoft.QMoE",
       1,
       "T, T, U, V?, T?, U, V?, T?, U?, V?, T?, U?, U?, U?, T?, float32?, float32? -> T",
       {kReals, DType::UInt8 | DType::Float8E4M3FN,
        kReals | DType::Float8E8M0 | DType::Float8E4M3FN},
       EXPERTS " accuracy_level:int block_size:int expert_weight_bits:2|4|8 "
               "fc1_expert_weight_bits:2|4|8 fc2_expert_weight_bits:2|4|8 "
               "fc3_expert_weight_bits:2|4|8 quant_type:int|fp4|nvfp4|fp8 weights_prepacked:-1|0",
       quantized_mixture_of_experts},
  };
}

#undef EXPERTS

}  // namespace onnxfuse::ops
