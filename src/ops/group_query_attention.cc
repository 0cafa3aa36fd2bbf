// The attention of a decoder's step, with its rotary embedding and its cache.
#include "ir/encoding.h"
#include "ops/attention.h"
#include "ops/key_value_cache.h"
#include "ops/normalization.h"
#include "ops/packing.h"
#include "ops/quantization.h"

namespace onnxfuse::ops {
namespace {

// Queries, keys and values, from three inputs or packed in the first.
Values grouped_projections(OpContext& op) {
  const Dim heads = op.positive("num_heads");
  const Dim key_heads = op.positive("kv_num_heads");
  if (!op.has_input(1))
    return cut(split_heads(op.input(0, 3), heads + 2 * key_heads), 1,
               {heads, key_heads, key_heads});
  return {split_heads(op.input(0, 3), heads), split_heads(op.input(1, 3), key_heads),
          split_heads(op.input(2, 3), key_heads)};
}

// Where the queries are, given each batch's last position. A prompt starts at 0 even if it is
// padded.
CacheStep place_queries(OpContext& op, Value lasts, Dim steps, Dim total) {
  if (steps < 1 || total < (op.flag("sliding_window_cache") ? 1 : steps))
    op.reject("a total length of {} does not suit {}", total.text(), op.describe(0));
  const Dims column{op.input(0).size(0), 1};
  const Value end = checked_position(reshape(lasts, column), total) + 1;
  if (!op.has_input(16))
    return {checked_position((end - steps) * is_less(steps, total), max(total - steps, 0) + 1), end,
            total};
  return {
      checked_position(end - checked_position(reshape(op.input(16), column), steps + 1), total + 1),
      end, total};
}

// Input 9. Of those for a prompt, only the very first counts.
Value given_positions(OpContext& op, Dim steps, Dim total) {
  const Value given = op.input(9, 2);
  const bool is_continued = op.has_input(16) || steps < total;
  if (given.size() == 0 || (given.size(0) != op.input(0).size(0) && given.size(0) != 1) ||
      (given.size(1) < steps && is_continued))
    op.reject("{}, must have a position for each query", op.describe(9));
  if (is_continued) return slice(given, 1, 0, steps);
  return crop(given, {0, 0}, {1, 1}) + op.builder().iota(steps);
}

Value normalize_heads(OpContext& op, Value x, int weight, std::string_view epsilon) {
  if (!op.has_input(weight)) return x;
  const Value scale =
      inverse_rms(x, {3}, op.real(op.has(epsilon) ? epsilon : "qk_norm_epsilon", 1e-6F));
  return promote(widen(x) * scale * widen(op.input_shaped(weight, {x.size(3)})), x.type());
}

/// How the keys or the values are stored. Encoded ones are moved as their bytes.
class CacheCoding {
 public:
  CacheCoding(OpContext& op, int past, Value entries)
      : stored_(op.has_input(past) ? op.input(past).type() : entries.type()),
        type_(entries.type()) {
    if ((op.text(past == 3 ? "k_quant_type" : "v_quant_type", "NONE") == "NONE") !=
        (stored_ == type_))
      op.reject("its cache is {} and its queries {}, which does not suit its quant_type",
                name_of(stored_), name_of(type_));
    if (stored_ == type_) return;
    const Value given = op.input(past + 9);
    scale_ = given.size() == 1 ? reshape(given, {})
                               : reshape(given, {entries.size(1), 1, entries.size(3)});
    has_nibbles_ = op.integer("kv_cache_bit_width") == 4;
  }

  Value to_bytes(Value stored) const { return scale_ ? cast(stored, DType::UInt8) : stored; }
  Value from_bytes(Value bytes) const { return cast(bytes, stored_); }

  Value encoded(Value entries) const {
    if (!scale_) return entries;
    const Value x = widen(entries) / *scale_;
    if (has_nibbles_) return pack_last_axis(cast(clamp(round(x), -8, 7) + 8, DType::Int32), 4);
    return to_bytes(stored_ == DType::Float8E4M3FN ? encode(x, stored_)
                                                   : round_to(x, DType::Int8, {}));
  }

  Value decoded(Value bytes, Dim size) const {
    if (!scale_) return bytes;
    const Value codes = has_nibbles_ ? unpack_last_axis(bytes, 4, size) - 8
                                     : cast(bytes, stored_ == DType::UInt8 ? DType::Int8 : stored_);
    return promote(as_float(codes) * *scale_, type_);
  }

 private:
  DType stored_;
  DType type_;
  std::optional<Value> scale_;
  bool has_nibbles_ = false;
};

ExtendedCache update_cache(OpContext& op, int past, Value added, const CacheStep& step) {
  const CacheCoding coding(op, past, added);
  const auto old =
      op.has_input(past) ? std::optional(coding.to_bytes(op.input(past, 4))) : std::nullopt;
  const bool slides = op.flag("sliding_window_cache");
  if (slides && op.input(past, 4).size(2) < op.positive("local_window_size"))
    op.reject("{}, is shorter than its window", op.describe(past));
  const Value encoded = coding.encoded(added);
  std::optional<ExtendedCache> cache;
  if (old && !slides && !kEncoded.has(op.input(past).type()))
    cache = extend_in_place(op, op.input(past), coding.from_bytes(encoded), step);
  if (cache) {
    cache->entries = coding.to_bytes(cache->entries);
  } else {
    cache = slides ? slide_cache(*old, encoded, step, op.positive("local_window_size"))
                   : extend_cache(old, encoded, step);
    cache->present = coding.from_bytes(cache->present);
  }
  cache->entries = coding.decoded(cache->entries, added.size(3));
  return *cache;
}

// Input 10, whose last axis goes by position in the whole sequence.
Value positional_bias(OpContext& op, Value scores, Value keys_at) {
  const Value bias = widen(op.input(10, 4));
  if (keys_at.rank() == 1)
    return broadcast_to(slice(bias, 3, 0, min(bias.size(3), scores.size(3))), scores.shape());
  const Value all =
      broadcast_to(bias, {scores.size(0), scores.size(1), scores.size(2), bias.size(3)});
  return take_along(
      all, broadcast_to(checked_position(max(keys_at, 0), bias.size(3)), scores.shape()), 3);
}

// A sink is one more score for each head, whose value is zero.
Value softmax_with_sinks(OpContext& op, Value scores) {
  if (!op.has_input(11) && op.integer("smooth_softmax") != 1) return softmax(scores, {3});
  const Value sinks = op.has_input(11)
                          ? along_axis(widen(op.input_shaped(11, {scores.size(1)})), 1, 4)
                          : op.builder().real(scores.type(), 0);
  const Value column = broadcast_to(sinks, {scores.size(0), scores.size(1), scores.size(2), 1});
  return slice(softmax(ir::concat({scores, column}, 3), {3}), 3, 0, scores.size(3));
}

Data group_query_attention(OpContext& op) {
  Values projections = grouped_projections(op);
  const Dim steps = projections[0].size(2);
  const CacheStep queries = place_queries(op, op.input(5), steps, op.dim(6));
  const Value positions = op.builder().iota(steps) + queries.start;

  // A layer that borrows the cache of another adds nothing to it.
  const bool adds_keys = projections[1].size(2) != 0;
  if (adds_keys && projections[1].size(2) != steps)
    op.reject("{}, must have a key for each query, or none", op.describe(1));
  projections[0] = normalize_heads(op, projections[0], 14, "q_norm_epsilon");
  projections[1] = normalize_heads(op, projections[1], 15, "k_norm_epsilon");
  for (int i = 0; op.flag("do_rotary") && i < (adds_keys ? 2 : 1); ++i) {
    // The padding of a chunk may lie past the end of the tables.
    const Value own = op.has_input(16) ? min(positions, queries.end - 1) : positions;
    projections[i] = rotate_at(op, projections[i],
                               op.has_input(9) ? given_positions(op, steps, queries.longest) : own,
                               7, op.input(7, 2).size(1), op.flag("rotary_interleaved"));
  }
  const CacheStep step{adds_keys ? queries.start : queries.end, queries.end, queries.longest};
  const ExtendedCache keys = update_cache(op, 3, projections[1], step);
  const ExtendedCache values = update_cache(op, 4, projections[2], step);

  const bool slides = keys.positions.rank() > 1;
  const Value keys_at = slides ? unsqueeze(keys.positions, {1, 2}) : keys.positions;
  Value scores = capped(op, scaled_scores(op, projections[0], keys.entries));
  if (op.has_input(10)) scores = scores + positional_bias(op, scores, keys_at);
  const Value distance = unsqueeze(positions, {1, 3}) - keys_at;
  Value is_visible = slides ? keys_at >= 0 : keys_at < unsqueeze(queries.end, {1, 3});
  if (op.flag("causal", true)) is_visible = is_visible & (distance >= 0);
  const int64_t window = op.integer("local_window_size", -1);
  if (window >= 0) is_visible = is_visible & (distance < window);

  Value visible_scores = masked(scores, is_visible);
  Value used_values = values.entries;
  if (values.has_stale_entries) {
    // Even a weight of zero would pass on a NaN.
    const Value ends = unsqueeze(queries.end, {1, 3});
    visible_scores = masked(visible_scores, keys_at < ends);
    used_values = where(unsqueeze(keys_at, {1}) < ends, used_values, 0);
  }
  const Value weights = softmax_with_sinks(op, visible_scores);
  Value mixed = mix(weights, used_values);
  // The padding of a prompt may lie more than a window past the last key.
  if (window >= 0)
    mixed = where(unsqueeze(max(positions - queries.end + 1, 0) < window, {1, 3}), mixed, 0);
  if (op.wants(3) && (slides || !op.flag("qk_output")))
    op.reject("it gives its scores only with qk_output, and no sliding cache");
  return {join_heads(mixed), keys.present, values.present,
          op.integer("qk_output") == 2 ? weights : where(is_visible, scores, 0)};
}

// For each head, which blocks of keys each block of queries sees: [heads, blocks, blocks]. Heads
// take the layouts, which are compressed sparse rows, in turn.
Value visible_blocks(OpContext& op, Dim heads) {
  const Value offsets = cast(op.input(5, 2), DType::Int64);
  const Value columns =
      cast(op.input_shaped(6, {offsets.size(0), op.input(6, 2).size(1)}), DType::Int64);
  const Dim blocks = offsets.size(1) - 1;
  if (blocks < 1 || offsets.size(0) < 1) op.reject("{}, has no blocks", op.describe(5));
  const Value entry = unsqueeze(op.builder().iota(columns.size(1)), {1});
  const Value rows = squeeze(
      sum(cast(unsqueeze(slice(offsets, 1, 1, blocks), {1}) <= entry, DType::Int64), {2}), {2});
  const Value layout = unsqueeze(op.builder().iota(offsets.size(0)), {1});
  const Value places = where((rows < blocks) & (columns >= 0) & (columns < blocks),
                             (layout * blocks + rows) * blocks + columns, -1);
  const auto flags = [&](Dim count, double value) {
    return full(op.builder(), DType::Int32, {count, 1}, value);
  };
  const Value marks = scatter(flags(offsets.size(0) * blocks * blocks, 0), merge_axes(places, 0, 2),
                              flags(places.size(), 1), {});
  return take(reshape(marks > 0, {offsets.size(0), blocks, blocks}),
              op.builder().iota(heads) % offsets.size(0), 0);
}

Data sparse_attention(OpContext& op) {
  Values projections = grouped_projections(op);
  const Dim steps = projections[0].size(2);
  const CacheStep step = place_queries(op, op.input(8) - 1, steps, op.dim(7));
  const Value positions = op.builder().iota(steps) + step.start;
  for (int i = 0; op.flag("do_rotary") && i < 2; ++i)
    projections[i] = rotate_at(op, projections[i], positions, 9, op.input(9, 2).size(1),
                               op.flag("rotary_interleaved"));
  const ExtendedCache keys = extend_cache(op.input(3, 4), projections[1], step);
  const ExtendedCache values = extend_cache(op.input(4, 4), projections[2], step);

  const Value scores = scaled_scores(op, projections[0], keys.entries);
  const Value blocks = visible_blocks(op, scores.size(1));
  const auto block_of = [&](Value at) {
    return checked_position(at / op.positive("sparse_block_size"), blocks.size(1));
  };
  const Value queries_at = unsqueeze(positions, {1, 3});
  const Value is_visible = gather(blocks, {along_axis(op.builder().iota(scores.size(1)), 1, 4),
                                           block_of(queries_at), block_of(keys.positions)}) &
                           (keys.positions <= queries_at);
  return {join_heads(mix(softmax(masked(scores, is_visible), {3}), values.entries)), keys.present,
          values.present};
}

}  // namespace

Table group_query_operators() {
  return {
      {"com.microsoft.GroupQueryAttention",
       1,
       "T, T?, T?, U?, U?, int32, int32, T?, T?, int64?, T?, T?, float32?, float32?, T?, T?, "
       "int32? -> T, U=U|T?, U=U|T?, T?",
       {kFloats, kFloats | kBytes | DType::Float8E4M3FN},
       "causal:0|1 do_rotary:int k_norm_epsilon:float k_quant_type:NONE|PER_TENSOR|PER_CHANNEL "
       "kv_cache_bit_width:0|4|8 kv_num_heads:int! "
       "local_window_size:int num_heads:int! q_norm_epsilon:float qk_norm_epsilon:float "
       "qk_output:0|1|2 "
       "rotary_interleaved:int scale:float sliding_window_cache:0|1 smooth_softmax:-1|0|1 "
       "softcap:float v_quant_type:NONE|PER_TENSOR|PER_CHANNEL",
       group_query_attention},
      {"com.microsoft.SparseAttention",
       1,
       "T, T?, T?, T, T, int32, int32, int32, int32, T?, T? -> T, T, T",
       {kFloats},
       "do_rotary:int kv_num_heads:int! num_heads:int! rotary_interleaved:int scale:float "
       "sparse_block_size:int!",
       sparse_attention},
  };
}

}  // namespace onnxfuse::ops
