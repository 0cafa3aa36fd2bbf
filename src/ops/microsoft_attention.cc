// The attention operators that ONNX Runtime's optimisers write.

#include <cmath>

#include "ops/attention.h"

namespace onnxfuse::ops {
namespace {

// The keys that a padding mask leaves visible. It holds flags; or for each batch an end, and then
// perhaps a start, or two lists of offsets that only a kernel for packed rows has a use for.
Value visible_keys(OpContext& op, int index, Value scores, Dim past) {
  const Value mask = cast(op.input_of_rank_at_least(index, 1), DType::Int64);
  if (mask.rank() > 3) {
    // A square for the longest sequence, of which this step is some rows.
    if (op.input(index, 4).size(2) < past + scores.size(2) || mask.size(3) < scores.size(3))
      op.reject("{}, is too small for {} keys", op.describe(index), scores.size(3).text());
    return slice(slice(mask, 2, past, scores.size(2)), 3, 0, scores.size(3)) > 0;
  }
  if (mask.rank() > 1) return unsqueeze(mask > 0, integers(1, 5 - mask.rank()));

  const Dim batches = scores.size(0);
  const auto bound = [&](Dim first) { return along_axis(slice(mask, 0, first, batches), 0, 4); };
  if (mask.size() == batches || mask.size() == 3 * batches + 2)
    return key_positions(scores) < bound(0);
  if (mask.size() != 2 * batches) {
    op.reject("{}, must have {}, {} or {} elements", op.describe(index), batches.text(),
              (2 * batches).text(), (3 * batches + 2).text());
  }
  return (key_positions(scores) < bound(0)) & (key_positions(scores) >= bound(batches));
}

Value attend(OpContext& op, const Values& projections, int mask, int bias, Dim past) {
  Value scores = scaled_scores(op, projections[0], projections[1]);
  if (op.has_input(bias)) scores = scores + broadcast_to(op.wide(bias), scores.shape());
  if (op.has_input(mask))
    scores = scores + mask_bias(scores, visible_keys(op, mask, scores, past),
                                op.real("mask_filter_value", -10000));
  if (op.flag("unidirectional")) {
    // Where there are more new keys than queries, ONNX Runtime lets the last query see them all.
    const Value queries = query_positions(scores);
    const Value is_visible =
        (key_positions(scores) <= queries + past) | equal(queries, scores.size(2) - 1);
    scores = scores + mask_bias(scores, is_visible, -0x1.fffffep127);
  }
  return join_heads(mix(softmax(scores, {3}), projections[2]));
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

Data projected_attention(OpContext& op) {
  Value projected = matmul(op.input(0, 3), op.input(1, 2));
  if (op.has_input(2)) projected = projected + op.input_shaped(2, {projected.size(2)});
  const Dims widths =
      op.dims(op.input_count(), "qkv_hidden_sizes").value_or(Dims(3, projected.size(2) / 3));
  if (widths.size() != 3) op.reject("qkv_hidden_sizes must have 3 entries");
  Values projections = map_to_vector(
      cut(projected, 2, widths), [&](Value x) { return split_heads(x, op.positive("num_heads")); });
  if (op.has_input(4)) {
    if (op.input(4, 5).size(0) != 2) op.reject("{}, must hold keys and values", op.describe(4));
    for (const int i : {1, 2})
      projections[i] = ir::concat({pick(op.input(4), 0, i - 1), projections[i]}, 2);
  }
  Data results{attend(op, projections, 3, 5, op.has_input(4) ? op.input(4).size(3) : 0)};
  if (op.wants(1)) results.emplace_back(ir::stack({projections[1], projections[2]}, 0));
  return results;
}

Data multi_head_attention(OpContext& op) {
  Values projections;
  std::vector<bool> takes_bias;
  for (int index = 0; length(projections) < 3; ++index) {
    // Several may be packed as [b, s, heads, count, d]. Those that come split have their bias.
    const Value x = op.input(index);
    const int rank = x.rank();
    if (rank == 5 && x.size(3) != 3 - index)
      op.reject("{}, must pack {} tensors", op.describe(index), 3 - index);
    for (int part = 0; part < (rank == 5 ? 3 - index : 1); ++part) {
      projections.push_back(rank == 5 ? move_axis(pick(x, 3, part), 2, 1)
                            : rank == 4
                                ? x
                                : split_heads(op.input(index, 3), op.positive("num_heads")));
      takes_bias.push_back(rank != 4);
    }
  }
  if (op.has_input(3)) {
    const Values biases =
        cut(op.input(3, 1), 0,
            map_to_vector(projections, [](Value x) { return x.size(1) * x.size(3); }));
    for (int i = 0; i < 3; ++i) {
      if (takes_bias[i])
        projections[i] = projections[i] +
                         reshape(biases[i], {projections[i].size(1), 1, projections[i].size(3)});
    }
  }
  for (const int i : {1, 2}) {
    if (op.has_input(5 + i)) projections[i] = ir::concat({op.input(5 + i, 4), projections[i]}, 2);
  }
  return {attend(op, projections, 4, 5, op.has_input(6) ? op.input(6).size(2) : 0), projections[1],
          projections[2]};
}

// `x` is [b, heads, s, d] and `positions` is [b, s].
Value rotate_at(OpContext& op, Value x, Value positions, int tables, Dim pairs,
                bool is_interleaved) {
  const auto table = [&](int index) {
    const Value rows = op.input(index, 2);
    if (rows.size(1) < pairs)
      op.reject("{}, must have {} columns", op.describe(index), pairs.text());
    return unsqueeze(take(slice(rows, 1, 0, pairs), checked_position(positions, rows.size(0)), 0),
                     {1});
  };
  return rotate(x, table(tables), table(tables + 1), is_interleaved);
}

Value microsoft_rotary_embedding(OpContext& op) {
  const bool is_joined = op.input(0).rank() == 3;
  const Dim pairs = op.flag("rotary_embedding_dim") ? op.positive("rotary_embedding_dim") / 2
                                                    : op.input(2, 2).size(1);
  const Value x = !is_joined ? op.input(0, 4)
                             : split_heads(op.input(0), op.flag("num_heads")
                                                            ? op.positive("num_heads")
                                                            : op.input(0).size(2) / (2 * pairs));
  const Value positions = op.input(1).rank() == 2
                              ? op.input(1)
                              : unsqueeze(op.builder().iota(x.size(2)) + op.scalar(1), {0});
  const Value turned = rotate_at(op, x, positions, 2, pairs, op.flag("interleaved"));
  return is_joined ? join_heads(turned) : turned;
}

// A cache of `size`, with each batch's new entries written from its `start`, which is [b, 1].
Value extended_cache(OpContext& op, int past, Value added, Value start, Dim size) {
  const Dims shape{added.size(0), added.size(1), size, added.size(3)};
  const Value offset = unsqueeze(op.builder().iota(size) - start, {1, 3});
  const Value old =
      op.has_input(past)
          ? broadcast_to(pad_axis(op.input(past, 4), 2, 0, size - op.input(past).size(2)), shape)
          : full(op.builder(), added.type(), shape, 0);
  if (added.size(2) == 0) return where(offset < 0, old, 0);
  const Value fresh =
      take_along(added, broadcast_to(clamp(offset, 0, added.size(2) - 1), shape), 2);
  return where(offset < 0, old, where(offset < added.size(2), fresh, 0));
}

// Input 9. Of those for a prompt, only the very first counts.
Value given_positions(OpContext& op, Dim batches, Dim steps, Dim is_continued) {
  const Value given = op.input(9, 2);
  if (given.size() == 0 || (given.size(0) != batches && given.size(0) != 1) ||
      (given.size(1) < steps && is_continued != 0))
    op.reject("{}, must have a position for each query", op.describe(9));
  if (is_continued != 0) return slice(given, 1, 0, steps);
  return crop(given, {0, 0}, {1, 1}) + op.builder().iota(steps);
}

Data group_query_attention(OpContext& op) {
  const Dim heads = op.positive("num_heads");
  const Dim key_heads = op.positive("kv_num_heads");
  Values projections = op.has_input(1) ? Values{split_heads(op.input(0, 3), heads),
                                                split_heads(op.input(1, 3), key_heads),
                                                split_heads(op.input(2, 3), key_heads)}
                                       : cut(split_heads(op.input(0, 3), heads + 2 * key_heads), 1,
                                             {heads, key_heads, key_heads});
  const Dim steps = projections[0].size(2);
  const Dim total = op.dim(6);
  if (steps < 1 || total < steps)
    op.reject("a total length of {} does not suit {}", total.text(), op.describe(0));
  // Each batch's last position. A prompt starts at 0 even if it is padded.
  const Dim batches = projections[0].size(0);
  const Dim is_continued = is_less(steps, total);
  const Value last = checked_position(reshape(op.input(5), {batches, 1}), total);
  const Value first = checked_position((last + 1 - steps) * is_continued, total - steps + 1);
  const Value positions = op.builder().iota(steps) + first;

  // A layer that borrows the cache of another adds nothing to it.
  const bool adds_keys = projections[1].size(2) != 0;
  if (adds_keys && projections[1].size(2) != steps)
    op.reject("{}, must have a key for each query, or none", op.describe(1));
  for (int i = 0; op.flag("do_rotary") && i < (adds_keys ? 2 : 1); ++i) {
    projections[i] =
        rotate_at(op, projections[i],
                  op.has_input(9) ? given_positions(op, batches, steps, is_continued) : positions,
                  7, op.input(7, 2).size(1), op.flag("rotary_interleaved"));
  }
  const Value start = adds_keys ? first : last + 1;
  const Dim size = op.has_input(3) ? max(total, op.input(3, 4).size(2)) : total;
  const Value keys = extended_cache(op, 3, projections[1], start, size);
  const Value values = extended_cache(op, 4, projections[2], start, size);

  Value scores = capped(op, scaled_scores(op, projections[0], slice(keys, 2, 0, total)));
  if (op.has_input(10)) scores = scores + broadcast_to(op.wide(10), scores.shape());
  const Value distance = unsqueeze(positions, {1, 3}) - key_positions(scores);
  Value is_visible = (distance >= 0) & (key_positions(scores) <= unsqueeze(last, {1, 3}));
  const int64_t window = op.integer("local_window_size", -1);
  if (window >= 0) is_visible = is_visible & (distance < window);
  const Value weights = softmax(scores + mask_bias(scores, is_visible, -HUGE_VAL), {3});
  Value mixed = mix(weights, slice(values, 2, 0, total));
  // The padding of a prompt may lie more than a window past the last key.
  if (window >= 0) mixed = where(unsqueeze(max(positions - last, 0) < window, {1, 3}), mixed, 0);
  return {join_heads(mixed), keys, values};
}

}  // namespace

Table microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention",
       1,
       "T, T, T?, int32?, T?, T? -> T, T?",
       {kFloats},
       "do_rotary:0 mask_filter_value:float num_heads:int! past_present_share_buffer:0 "
       "qkv_hidden_sizes:ints rotary_embedding_dim:int scale:float unidirectional:int",
       projected_attention},
      {"com.microsoft.MultiHeadAttention",
       1,
       "T, T?, T?, T?, int32?, T?, T?, T? -> T, T?, T?",
       {kFloats},
       "mask_filter_value:float num_heads:int! scale:float unidirectional:int",
       multi_head_attention},
      {"com.microsoft.GroupQueryAttention",
       1,
       "T, T?, T?, T?, T?, int32, int32, T?, T?, int64?, T? -> T, T?, T?",
       {kFloats},
       "causal:1 do_rotary:int k_quant_type:NONE kv_cache_bit_width:0 kv_num_heads:int! "
       "local_window_size:int num_heads:int! qk_norm_epsilon:float qk_output:0 "
       "rotary_interleaved:int scale:float sliding_window_cache:0 smooth_softmax:-1|0 "
       "softcap:float v_quant_type:NONE",
       group_query_attention},
      {"com.microsoft.RotaryEmbedding",
       1,
       "T, int64, T, T -> T",
       {kFloats},
       "interleaved:int is_packed_batching:0 num_heads:int rotary_embedding_dim:int scale:float",
       microsoft_rotary_embedding},
  };
}

}  // namespace onnxfuse::ops
