// The attention operators that ONNX Runtime's optimisers write.

#include <cmath>

#include "ops/attention.h"
#include "ops/quantization.h"
#include "ops/state.h"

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

Value masked_scores(OpContext& op, const Values& projections, int mask, int bias, Dim past) {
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
  return scores;
}

Value attend(Value scores, Value values) { return join_heads(mix(softmax(scores, {3}), values)); }

/// Where an operator has these optional inputs.
struct AttentionInputs {
  int mask, past, bias;
};

Data attend_projected(OpContext& op, Value projected, AttentionInputs at) {
  if (op.has_input(2)) projected = projected + op.input_shaped(2, {projected.size(2)});
  const Dims widths =
      op.dims(op.input_count(), "qkv_hidden_sizes").value_or(Dims(3, projected.size(2) / 3));
  if (widths.size() != 3) op.reject("qkv_hidden_sizes must have 3 entries");
  Values projections = map_to_vector(
      cut(projected, 2, widths), [&](Value x) { return split_heads(x, op.positive("num_heads")); });
  if (op.has_input(at.past)) {
    if (op.input(at.past, 5).size(0) != 2)
      op.reject("{}, must hold keys and values", op.describe(at.past));
    for (const int i : {1, 2})
      projections[i] = ir::concat({pick(op.input(at.past), 0, i - 1), projections[i]}, 2);
  }
  const Dim past = op.has_input(at.past) ? op.input(at.past).size(3) : 0;
  Data results{attend(masked_scores(op, projections, at.mask, at.bias, past), projections[2])};
  if (op.wants(1)) results.emplace_back(ir::stack({projections[1], projections[2]}, 0));
  return results;
}

Data projected_attention(OpContext& op) {
  return attend_projected(op, matmul(op.input(0, 3), op.input(1, 2)),
                          {.mask = 3, .past = 4, .bias = 5});
}

Data quantized_attention(OpContext& op) {
  const Value projected = scaled_matmul(op.input(0, 3), op.scalar(3), optional_input(op, 6),
                                        op.input(1, 2), op.input(4), optional_input(op, 7));
  return attend_projected(op, promote(projected, op.output_type()),
                          {.mask = 5, .past = 8, .bias = op.input_count()});
}

// The first `past` positions of a cache, each from the beam that input 9 says it came from.
Value along_beams(OpContext& op, Value cache, Dim past) {
  const Value filled = slice(cache, 2, 0, past);
  if (!op.has_input(9)) return filled;
  const Value sources = op.input(9, 3);
  const Dim beams = sources.size(1);
  if (sources.size(0) * beams != cache.size(0) || sources.size(2) < past)
    op.reject("{}, does not suit a cache of {}", op.describe(9), ir::text(cache.shape()));
  const Value first_beam = along_axis(op.builder().iota(sources.size(0)) * beams, 0, 3);
  const Value rows =
      merge_axes(first_beam + checked_position(slice(sources, 2, 0, past), beams), 0, 2);
  return take_along(filled, broadcast_to(unsqueeze(rows, {1, 3}), filled.shape()), 0);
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
  // With input 8, a cache has a fixed capacity, and only its first positions are filled.
  const Dim past = !op.has_input(6) ? 0 : op.has_input(8) ? op.dim(8) : op.input(6, 4).size(2);
  Values presents = projections;
  for (int i = 1; i < 3 && op.has_input(6); ++i) {
    const Value cache = op.input(5 + i, 4);
    const Value added = projections[i];
    if (!op.has_input(8)) {
      presents[i] = projections[i] = appended(op, cache, added, 2);
      continue;
    }
    const Dim end = past + added.size(2);
    if (past < 0 || end > cache.size(2))
      op.reject("{}, has no room for positions {} to {}", op.describe(5 + i), past.text(),
                end.text());
    presents[i] =
        ir::concat({slice(cache, 2, 0, past), added, slice(cache, 2, end, cache.size(2) - end)}, 2);
    projections[i] = op.has_input(9) ? ir::concat({along_beams(op, cache, past), added}, 2)
                                     : slice(presents[i], 2, 0, end);
  }
  const Value scores = masked_scores(op, projections, 4, 5, past);
  return {attend(scores, projections[2]), presents[1], presents[2], scores};
}

// T5's: near distances have a bucket each, and the rest share buckets that widen geometrically.
Value relative_position_bias(OpContext& op) {
  const Value table = op.input(0, 2);
  const auto positions = [&](int index) {
    op.scalar(index);
    return op.builder().iota(op.sizes(index)[0]);
  };
  const Value offset = positions(2) - unsqueeze(positions(1), {1});
  const bool has_two_sides = op.flag("is_bidirectional");
  const int64_t buckets = table.size(0).concrete() / (has_two_sides ? 2 : 1);
  const int64_t near = buckets / 2;
  if (near < 1 || op.positive("max_distance") <= near)
    op.reject("{}, does not suit its max_distance", op.describe(0));
  const Value distance = has_two_sides ? abs(offset) : max(-offset, 0);
  const double octaves =
      std::log(static_cast<double>(op.integer("max_distance")) / static_cast<double>(near));
  const Value far = log(cast(distance, DType::Float32) / near) / octaves * (buckets - near);
  Value bucket =
      where(distance < near, distance, clamp(near + cast(far, DType::Int64), 0, buckets - 1));
  if (has_two_sides) bucket = where(offset > 0, bucket + buckets, bucket);
  // Whatever its shape says, the table lies with the buckets of each head together.
  return unsqueeze(take(reshape(table, {table.size(1), table.size(0)}), bucket, 1), {0});
}

// Each pair turns by the position in time, height or width that its section names.
Value multimodal_positions(OpContext& op, Dim pairs) {
  const std::vector<int64_t> sections = op.integers("mrope_section");
  if (sections.size() != 3 || std::ranges::min(sections) < 0 ||
      Dim(sections[0]) + sections[1] + sections[2] != pairs)
    op.reject("its mrope_section must share {} pairs among three axes", pairs.text());
  if (op.input(1, 3).size(0) != 3)
    op.reject("{}, must have positions on three axes", op.describe(1));
  const Value pair = op.builder().iota(pairs);
  const auto follows = [&](int axis) {
    if (op.flag("mrope_layout")) return equal(pair % 3, axis) & (pair < 3 * sections[axis]);
    return pair >= sections[0] + (axis - 1) * sections[1];
  };
  const auto along = [&](int axis) { return unsqueeze(pick(op.input(1), 0, axis), {2}); };
  return where(follows(2), along(2), where(follows(1), along(1), along(0)));
}

Value microsoft_rotary_embedding(OpContext& op) {
  const bool is_joined = op.input(0).rank() == 3;
  const Dim pairs = op.flag("rotary_embedding_dim") ? op.positive("rotary_embedding_dim") / 2
                                                    : op.input(2, 2).size(1);
  const Value x = !is_joined ? op.input(0, 4)
                             : split_heads(op.input(0), op.flag("num_heads")
                                                            ? op.positive("num_heads")
                                                            : op.input(0).size(2) / (2 * pairs));
  const Value positions = op.has("mrope_section") ? multimodal_positions(op, pairs)
                          : op.input(1).rank() == 2
                              ? op.input(1)
                              : unsqueeze(op.builder().iota(x.size(2)) + op.scalar(1), {0});
  const Value turned = rotate_at(op, x, positions, 2, pairs, op.flag("interleaved"));
  return is_joined ? join_heads(turned) : turned;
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
       "T, T?, T?, T?, int32?, T?, T?, T?, int32?, int32? -> T, T?, T?, T?",
       {kFloats},
       "mask_filter_value:float num_heads:int! scale:float unidirectional:int",
       multi_head_attention},
      {"com.microsoft.QAttention",
       1,
       "T, U, V, V, V, int32?, T?, U?, V? -> V, V?",
       {kBytes, kBytes, DType::Float32 | DType::Float16},
       "do_rotary:0 mask_filter_value:float num_heads:int! past_present_share_buffer:0 scale:float "
       "unidirectional:int",
       quantized_attention},
      {"com.microsoft.RelativePositionBias",
       1,
       "T, int64, int64 -> T",
       {kFloats},
       "is_bidirectional:int max_distance:int!",
       relative_position_bias},
      {"com.microsoft.MRotaryEmbedding",
       1,
       "T, int64, T, T -> T",
       {kFloats},
       "interleaved:int is_packed_batching:0 mrope_layout:0|1 mrope_section:ints! num_heads:int "
       "rotary_embedding_dim:int scale:float",
       microsoft_rotary_embedding},
      {"com.microsoft.RotaryEmbedding",
       1,
       "T, int64, T, T -> T",
       {kFloats},
       "interleaved:int is_packed_batching:0 num_heads:int rotary_embedding_dim:int scale:float",
       microsoft_rotary_embedding},
  };
}

}  // namespace onnxfuse::ops
