#include "ops/attention.h"
#include "ops/state.h"

#include <cmath>

namespace onnxfuse::ops {
namespace {

// Keys or values with a head for each of those of `queries`.
Value for_each_head(Value x, Value queries) {
  if (x.rank() != 4 || x.size(0) != queries.size(0) || x.size(1) == 0 ||
      queries.size(1) % x.size(1) != 0) {
    fail<InputError>("keys or values {} do not suit {} batches of {} heads", ir::text(x.shape()),
                     queries.size(0).text(), queries.size(1).text());
  }
  return repeat(x, 1, queries.size(1) / x.size(1));
}

}  // namespace

Value split_heads(Value x, Dim heads) {
  if (x.size(2) % heads != 0)
    fail<InputError>("a width of {} does not divide into {} heads", x.size(2).text(), heads.text());
  return move_axis(split_axis(x, 2, {heads, x.size(2) / heads}), 2, 1);
}

Value join_heads(Value x) { return merge_axes(move_axis(x, 1, 2), 2, 4); }

Value scaled_scores(OpContext& op, Value queries, Value keys) {
  const double given = op.real("scale", 0);
  const double scale =
      given != 0 ? given : 1 / std::sqrt(static_cast<double>(queries.size(3).concrete()));
  return widen(matmul(queries, move_axis(for_each_head(keys, queries), 3, 2))) * scale;
}

Value capped(OpContext& op, Value scores) {
  const double cap = op.real("softcap", 0);
  return cap > 0 ? tanh(scores / cap) * cap : scores;
}

Value mix(Value weights, Value values) {
  return matmul(promote(weights, values.type()), for_each_head(values, weights));
}

Value query_positions(Value scores) {
  return unsqueeze(scores.builder().iota(scores.size(2)), {1});
}
Value key_positions(Value scores) { return scores.builder().iota(scores.size(3)); }

Value masked(Value scores, Value is_visible) {
  return where(broadcast_to(is_visible, scores.shape()), scores, -HUGE_VAL);
}

Value mask_bias(Value scores, Value is_visible, double penalty) {
  return broadcast_to(where(is_visible, scores.builder().real(scores.type(), 0), penalty),
                      scores.shape());
}

Value rotate_at(OpContext& op, Value x, Value positions, int tables, Dim pairs,
                bool is_interleaved) {
  const auto table = [&](int index) {
    const Value rows = op.input(index, 2);
    if (rows.size(1) < pairs)
      op.reject("{}, must have {} columns", op.describe(index), pairs.text());
    const Value row = checked_position(
        positions.rank() == 2 ? unsqueeze(positions, {2}) : positions, rows.size(0));
    return unsqueeze(gather(rows, {row, op.builder().iota(pairs)}), {1});
  };
  return rotate(x, table(tables), table(tables + 1), is_interleaved);
}

Values cut(Value x, int axis, const Dims& sizes) {
  if (std::accumulate(sizes.begin(), sizes.end(), Dim()) != x.size(axis) ||
      std::ranges::any_of(sizes, [](Dim size) { return size < 0; })) {
    fail<InputError>("a width of {} does not hold queries, keys and values of {}",
                     x.size(axis).text(), ir::text(sizes));
  }
  Dim start = 0;
  return map_to_vector(
      sizes, [&](Dim size) { return slice(x, axis, std::exchange(start, start + size), size); });
}

Value rotate(Value x, Value cosines, Value sines, bool is_interleaved) {
  const int last = x.rank() - 1;
  const Dim pairs = cosines.size(-1);
  if (2 * pairs > x.size(last))
    fail<InputError>("heads of {} elements do not have {} pairs to turn", x.size(last).text(),
                     pairs.text());
  const int side = is_interleaved ? last + 1 : last;
  const Value paired = split_axis(slice(widen(x), last, 0, 2 * pairs), last,
                                  is_interleaved ? Dims{pairs, 2} : Dims{2, pairs});
  const auto spread = [&](Value table) {
    return broadcast_to(unsqueeze(widen(table), {table.rank() - (is_interleaved ? 0 : 1)}),
                        paired.shape());
  };
  const Value signs =
      along_axis(cast(x.builder().iota(2) * 2 - 1, paired.type()), side, paired.rank());
  const Value turned = paired * spread(cosines) + reverse(paired, side) * (spread(sines) * signs);
  return ir::concat({promote(merge_axes(turned, last, last + 2), x.type()),
                     slice(x, last, 2 * pairs, x.size(last) - 2 * pairs)},
                    last);
}

namespace {

// Input 3 applied. Only from opset 24 on is a last axis of one padded.
Value with_given_mask(OpContext& op, Value scores) {
  const Value given = op.input_of_rank_at_least(3, 1);
  const bool broadcasts = op.opset() < 24 && given.size(-1) == 1;
  const Dim missing = broadcasts ? 0 : max(scores.size(3) - given.size(-1), 0);
  // A mask of the right length is by far the commonest, and is read in whole vectors.
  const auto padded = [&](Value x, double fill) {
    return missing == 0 ? x
                        : pad_axis(x, x.rank() - 1, 0, missing, x.builder().real(x.type(), fill));
  };
  if (given.type() == DType::Bool) return masked(scores, padded(given, 0));
  const Value bias = broadcast_to(padded(promote(given, scores.type()), -HUGE_VAL), scores.shape());
  return where(equal(bias, -HUGE_VAL), -HUGE_VAL, scores + bias);
}

Data attention(OpContext& op) {
  const bool is_joined = op.input(0).rank() == 3;
  const auto heads = [&](int index, std::string_view count) {
    return is_joined ? split_heads(op.input(index, 3), op.positive(count)) : op.input(index, 4);
  };
  const auto with_past = [&](int past, Value x) {
    return op.has_input(past) ? appended(op, op.input(past, 4), x, 2) : x;
  };
  const Value keys = with_past(4, heads(1, "kv_num_heads"));
  const Value values = with_past(5, heads(2, "kv_num_heads"));

  const Value products = scaled_scores(op, heads(0, "q_num_heads"), keys);
  Value scores = capped(op, products);
  const auto filled = [&] { return along_axis(op.input_shaped(6, {keys.size(0)}), 0, 4); };
  if (op.has_input(3)) scores = with_given_mask(op, scores);
  // The queries follow the past, or are the last of the positions that are filled.
  const auto own_positions = [&] {
    const Value queries = query_positions(scores);
    return op.has_input(4)   ? queries + op.input(4).size(2)
           : op.has_input(6) ? queries + (filled() - scores.size(2))
                             : queries;
  };
  // A wider window would hide no more, and might overflow.
  constexpr int64_t kFarthest = int64_t{1} << 48;
  const int64_t behind = op.integer("left_window_size", -1);
  const int64_t ahead = op.flag("is_causal") ? 0 : op.integer("right_window_size", -1);
  if (ahead >= 0)
    scores = masked(scores, key_positions(scores) <= own_positions() + min(Dim(ahead), kFarthest));
  if (behind >= 0)
    scores = masked(scores, key_positions(scores) >= own_positions() - min(Dim(behind), kFarthest));
  Value used_values = values;
  if (op.has_input(6)) {
    // The rest of a cache may hold anything, and even a weight of zero would pass on a NaN.
    scores = masked(scores, key_positions(scores) < filled());
    used_values = where(unsqueeze(key_positions(scores), {1}) < filled(), values, 0);
  }

  const bool is_double = op.integer("softmax_precision") == static_cast<int>(DType::Float64);
  Value weights = softmax(is_double ? cast(scores, DType::Float64) : scores, {3});
  if (op.has_input(3) || op.has_input(6) || behind >= 0)
    weights = where(equal(reduce(Reducer::Max, scores, {3}), -HUGE_VAL), 0, weights);
  const Value mixed = mix(weights, used_values);
  const std::array stages{products, capped(op, products), scores, weights};
  return {is_joined ? join_heads(mixed) : mixed, keys, values,
          stages[op.integer("qk_matmul_output_mode")]};
}

Value rotary_embedding(OpContext& op) {
  const bool is_joined = op.input(0).rank() == 3;
  const Value x = is_joined ? split_heads(op.input(0), op.positive("num_heads")) : op.input(0, 4);
  const Dim pairs =
      (op.flag("rotary_embedding_dim") ? op.positive("rotary_embedding_dim") : x.size(3)) / 2;
  const auto table = [&](int index) {
    const Value given = op.input(index, op.has_input(3) ? 2 : 3);
    if (given.size(-1) != pairs)
      op.reject("the last size of {}, must be {}", op.describe(index), pairs.text());
    return unsqueeze(
        op.has_input(3) ? take(given, checked_index(op.input(3, 2), given.size(0)), 0) : given,
        {1});
  };
  const Value turned = rotate(x, table(1), table(2), op.flag("interleaved"));
  return is_joined ? join_heads(turned) : turned;
}

Value flex_scores(OpContext& op) { return scaled_scores(op, op.input(0, 4), op.input(1, 4)); }
Value flex_mix(OpContext& op) { return mix(op.input(0, 4), op.input(1, 4)); }

}  // namespace

const Operator kFlexScores{"Scores",   1, "T, T -> U=@to", {kFloats, kFloats}, "scale:float to:int",
                           flex_scores};
const Operator kFlexMix{"Mix", 1, "U, T -> T", {kFloats, kFloats}, "", flex_mix};

Table attention_operators() {
  return {
      {"Attention",
       23,
       "T, T, U, V?, T?, U?, int64? -> T, T?, U?, T?",
       {kFloats, kFloats, kComputable},
       "is_causal:int kv_num_heads:int left_window_size:int q_num_heads:int "
       "qk_matmul_output_mode:0|1|2|3 right_window_size:int scale:float "
       "softcap:float softmax_precision:int",
       attention},
      {"RotaryEmbedding",
       23,
       "T, T, T, int64? -> T",
       {kFloats},
       "interleaved:int num_heads:int rotary_embedding_dim:int",
       rotary_embedding},
      {"ai.onnx.preview.FlexAttention",
       1,
       "T, T, T -> T",
       {kFloats},
       "prob_mod:graph scale:float score_mod:graph softmax_precision:1|10|11|16",
       {}},
  };
}

}  // namespace onnxfuse::ops
