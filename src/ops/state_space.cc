// Layers that carry a state of fixed size from token to token: linear attention, and the causal
// convolution before it.
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

/// Each is [b, heads, s, ...] in float32. The queries' last two axes are [group, key].
struct LinearAttention {
  Value queries;
  Value keys;
  Value values;
  std::optional<Value> decay;  // A logarithm, for each head or each element of a key.
  std::optional<Value> rate;
  Value first_state;  // [b, heads, key, value].
  bool keeps_states = false;
};

struct Recurred {
  Value output;  // [b, s, heads * group * value].
  Value last_state;
  std::optional<Value> states;  // [s, b, heads, key, value].
};

Recurred recur(OpContext& op, const LinearAttention& layer) {
  const Dims& shape = layer.first_state.shape();
  const Dim steps = layer.keys.size(2);
  if (steps == 0) {
    const auto empty = [&](const Dims& sizes) {
      return full(op.builder(), layer.keys.type(), sizes, 0);
    };
    return {empty({shape[0], 0, shape[1] * layer.queries.size(3) * shape[3]}), layer.first_state,
            empty(concatenated({0}, shape))};
  }
  const Values results =
      loop(op.builder(), steps, {layer.first_state}, [&](Value trip, const Values& states) {
        const auto column = [&](Value x) { return unsqueeze(take(x, trip, 2), {3}); };
        Value state =
            layer.decay ? states[0] * broadcast_to(exp(column(*layer.decay)), shape) : states[0];
        Value written = unsqueeze(take(layer.values, trip, 2), {2});
        if (layer.rate) {
          const Value rate = broadcast_to(column(*layer.rate), {shape[0], shape[1], 1, 1});
          written = rate * (written - sum(state * column(layer.keys), {2}));
        }
        state = state + column(layer.keys) * written;
        Values given{
            state, sum(unsqueeze(take(layer.queries, trip, 2), {4}) * unsqueeze(state, {2}), {3})};
        if (layer.keeps_states) given.push_back(state);
        return given;
      });
  const Value read = merge_axes(move_axis(results[1], 1, 0), 2, 6);
  const double scale = op.real("scale", 0);
  return {scale != 0 ? read * scale : read / sqrt(op.builder().integer(read.type(), shape[2])),
          results[0], layer.keeps_states ? std::optional(results[2]) : std::nullopt};
}

// Neighbouring heads of the state share a head of queries or keys, if there are fewer of those.
Value for_each_state(OpContext& op, Value x, Dim heads) {
  if (max(x.size(1), heads) % min(x.size(1), heads) != 0)
    op.reject("{} heads of queries or keys do not suit {} of values", x.size(1).text(),
              heads.text());
  return x.size(1) < heads ? repeat(x, 1, heads / x.size(1)) : x;
}

Value grouped_queries(OpContext& op, Value queries, Dim heads) {
  const Value all = for_each_state(op, queries, heads);
  return move_axis(split_axis(all, 1, {heads, all.size(1) / heads}), 2, 3);
}

bool has_decay(OpContext& op) { return op.text("update_rule", "gated_delta").starts_with("gated"); }
bool has_rate(OpContext& op) { return op.text("update_rule", "gated_delta").ends_with("delta"); }

// With `state_window`, a state has a leading axis for the last few positions.
Value newest_state(OpContext& op, int index, const Dims& shape) {
  if (!op.has_input(index)) return full(op.builder(), op.input(0).type(), shape, 0);
  if (!op.flag("state_window")) return op.input_shaped(index, shape);
  const Dim window = op.positive("state_window");
  return pick(op.input_shaped(index, concatenated({window}, shape)), 0, window - 1);
}

Value last_states(OpContext& op, Value states) {
  return pad_axis(states, 0, op.positive("state_window") - states.size(0), 0);
}

Data linear_attention(OpContext& op) {
  const Dim heads = op.positive(op.flag("v_num_heads") ? "v_num_heads" : "kv_num_heads");
  const Dim batches = op.input(0, 3).size(0);
  const auto per_step = [&](int index, Dim count) {
    const Dims shape{batches, op.input(0).size(1), op.input(index, 3).size(2)};
    return split_heads(widen(op.input_shaped(index, shape)), count);
  };
  const Value queries = per_step(0, op.positive("q_num_heads"));
  const Value keys =
      for_each_state(op, per_step(1, op.input(1, 3).size(2) / queries.size(3)), heads);
  if (keys.size(1) != heads || keys.size(3) != queries.size(3))
    op.reject("{}, does not suit {}", op.describe(1), op.describe(0));
  const Value values = per_step(2, heads);
  const Value first = newest_state(op, 3, {batches, heads, keys.size(3), values.size(3)});
  const bool is_windowed = op.flag("state_window");
  LinearAttention layer{
      grouped_queries(op, queries, heads), keys, values, {}, {}, promote(first, keys.type()),
      is_windowed || op.wants(2)};
  if (has_decay(op)) layer.decay = per_step(4, heads);
  if (has_rate(op)) layer.rate = per_step(5, op.input(5, 3).size(2));
  const auto [output, last, states] = recur(op, layer);
  Data results{output, is_windowed ? last_states(op, *states) : last};
  if (op.wants(2)) results.emplace_back(move_axis(*states, 1, 0));
  return results;
}

Value decay_of_gate(OpContext& op, Value gate) {
  const std::string activation = op.text("gate_activation", "none");
  if (activation == "none") return gate;
  const Dim heads = gate.size(1);
  const Value speed = exp(reshape(op.input(7), {heads, 1, 1}));
  const Value biased = gate + reshape(op.input(8), {heads, 1, op.input(8).size() / heads});
  if (activation == "softplus" || activation == "qwen") return -speed * softplus(biased);
  return sigmoid(speed * biased) * op.real("gate_lower_bound", -5);
}

// The same recurrence with its gates folded in, on a state that is [b, heads, value, key].
Data gated_delta_net(OpContext& op) {
  const Value first = transpose(op.input(6, 4), {0, 1, 3, 2});
  const Dim heads = first.size(1);
  const Dim depth = first.size(2);
  const int token_axes = op.input_of_rank_at_least(0, 2).rank() - (op.has_input(1) ? 2 : 1);
  const Dims tokens = ir::sizes_of(op.input(0).shape(), 0, token_axes);
  const auto per_step = [&](int index) {
    const Value x = widen(op.input_of_rank_at_least(index, token_axes));
    return reshape(x, {first.size(0), product(tokens) / first.size(0),
                       product(ir::sizes_of(x.shape(), token_axes, x.rank()))});
  };
  const Dim width =
      op.has_input(1) ? per_step(0).size(2) : (per_step(0).size(2) - heads * first.size(3)) / 2;
  const Values parts = op.has_input(1) ? Values{per_step(0), per_step(1), per_step(2)}
                                       : cut(per_step(0), 2, {width, width, heads * first.size(3)});
  const auto unit = [&](Value part) {
    const Value x = split_heads(part, width / depth);
    return op.flag("qk_l2_norm") ? x / sqrt(sum(x * x, {3}) + 1e-6) : x;
  };
  LinearAttention layer{grouped_queries(op, unit(parts[0]), heads),
                        for_each_state(op, unit(parts[1]), heads),
                        split_heads(parts[2], heads),
                        {},
                        {},
                        first};
  if (has_decay(op)) layer.decay = decay_of_gate(op, split_heads(per_step(4), heads));
  if (has_rate(op)) layer.rate = split_heads(per_step(5), heads);
  if (has_rate(op) && op.text("beta_activation", "none") == "sigmoid")
    layer.rate = sigmoid(*layer.rate);
  const Recurred result = recur(op, layer);
  return {reshape(result.output, concatenated(tokens, {heads, first.size(3)})),
          transpose(result.last_state, {0, 1, 3, 2})};
}

Data linear_attention_gate(OpContext& op) {
  const Dims heads{op.input_of_rank_at_least(0, 1).size(-1)};
  Data results{op.input_shaped(2, heads) * softplus(op.wide(0) + op.input_shaped(1, heads))};
  if (op.wants(1)) results.emplace_back(sigmoid(op.wide(3)));
  return results;
}

Data causal_convolution(OpContext& op) {
  const bool is_last = op.flag("channels_last");
  const Value given = is_last ? op.input_of_rank_at_least(0, 3) : op.input(0, 3);
  const auto inward = [&](Value x) {
    return is_last ? move_axis(merge_axes(x, 2, x.rank()), 2, 1) : x;
  };
  const auto outward = [&](Value x) {
    const int last = x.rank() - 1;
    return is_last ? split_axis(move_axis(x, last - 1, last), last,
                                ir::sizes_of(given.shape(), 2, given.rank()))
                   : x;
  };
  const Value x = inward(given);
  const Dim steps = x.size(2);
  const Dim taps = op.input(1, 3).size(2);
  if (taps < 1) op.reject("{}, has an empty window", op.describe(1));
  const Dim dilation = op.positive("dilation", 1);
  const Dim kept = (taps - 1) * dilation;
  Dims state_shape = given.shape();
  state_shape[is_last ? 1 : 2] = kept;
  const Value history = ir::concat({inward(newest_state(op, 3, state_shape)), x}, 2);

  const Value terms = widen(windows(history, 2, steps, 1, taps, dilation)) *
                      widen(op.input_shaped(1, {x.size(1), 1, taps}));
  Value y = squeeze(sum(terms, {3}), {3});
  if (op.has_input(2)) y = y + unsqueeze(widen(op.input_shaped(2, {x.size(1)})), {1});
  const Value state =
      op.flag("state_window")
          ? last_states(
                op,
                move_axis(windows(slice(history, 2, min(steps, 1), history.size(2) - min(steps, 1)),
                                  2, steps, 1, kept, 1),
                          2, 0))
          : slice(history, 2, steps, kept);
  return {outward(op.text("activation", "none") == "none" ? y : silu(y)), outward(state)};
}

}  // namespace

#define UPDATE_RULE "chunk_size:int scale:float update_rule:linear|gated|delta|gated_delta"

Table state_space_operators() {
  constexpr TypeSet kNarrow = kHalves | DType::Float32;
  return {
      {"LinearAttention",
       27,
       "T, T, T, U?, T?, T? -> T, U=U|T, U=U|T?",
       {kFloats, kFloats},
       UPDATE_RULE " kv_num_heads:int! q_num_heads:int! v_num_heads:int",
       linear_attention},
      {"com.microsoft.LinearAttention",
       1,
       "T, T, T, U?, T?, T? -> T, U=U|T",
       {kNarrow, kNarrow},
       UPDATE_RULE " kv_num_heads:int! q_num_heads:int! state_window:int",
       linear_attention},
      {"com.microsoft.GatedDeltaNet",
       1,
       "T, T?, T?, none?, U?, U?, float32, float32?, float32? -> T, float32?",
       {kNarrow, kNarrow},
       UPDATE_RULE " beta_activation:none|sigmoid gate_activation:none|softplus|qwen|sigmoid|kda "
                   "gate_lower_bound:float qk_l2_norm:int state_update_capacity:0",
       gated_delta_net},
      {"com.microsoft.LinearAttentionGate",
       1,
       "T, float32, float32, T? -> T, T?",
       {kNarrow},
       "",
       linear_attention_gate},
      {"CausalConvWithState",
       27,
       "T, T, T?, T? -> T, T",
       {kFloats},
       "activation:none|silu|swish dilation:int",
       causal_convolution},
      {"com.microsoft.CausalConvWithState",
       1,
       "T, T, T?, T? -> T, T",
       {kNarrow},
       "activation:none|silu|swish channels_last:int dilation:int input_channel_offset:0 "
       "input_channels:0 ndim:1 state_channels_last:-1 state_length:0 state_update_capacity:0 "
       "state_window:int",
       causal_convolution},
  };
}

#undef UPDATE_RULE

}  // namespace onnxfuse::ops
