// The parts of which the attention operators are made. They build plain products and a softmax,
// in which the compiler finds the pattern as it does in an exporter's graph.
#pragma once

#include "ops/operator.h"

namespace onnxfuse::ops {

/// From [b, s, heads * d] to [b, heads, s, d], and back.
Value split_heads(Value x, Dim heads);
Value join_heads(Value x);

/// Q Kt, times attribute `scale`, by default 1 / sqrt(d). K may have fewer heads.
Value scaled_scores(OpContext& op, Value queries, Value keys);

/// Squeezed into the range that attribute `softcap` gives, if any.
Value capped(OpContext& op, Value scores);

/// The weighted values, which may have fewer heads.
Value mix(Value weights, Value values);

/// The positions of the queries and of the keys, as [s, 1] and [t].
Value query_positions(Value scores);
Value key_positions(Value scores);

/// The scores where a key is visible, and -inf elsewhere whatever the key holds.
Value masked(Value scores, Value is_visible);

/// A bias for `scores` that is 0 where a key is visible, and else `penalty`.
Value mask_bias(Value scores, Value is_visible, double penalty);

/// Turns pairs of the first elements of each head of `x`. The tables have an entry for each pair,
/// and broadcast with the other axes.
Value rotate(Value x, Value cosines, Value sines, bool is_interleaved);

/// `rotate`, for `x` of [b, heads, s, d], by the rows at `positions` of two inputs from `tables`
/// on. Positions are [b, s], or [b, s, pairs] if each pair has its own.
Value rotate_at(OpContext& op, Value x, Value positions, int tables, Dim pairs,
                bool is_interleaved);

/// Consecutive slices, which have to fill the axis.
Values cut(Value x, int axis, const Dims& sizes);

/// FlexAttention before and after its subgraphs.
extern const Operator kFlexScores;
extern const Operator kFlexMix;

}  // namespace onnxfuse::ops
