// Reading and writing at computed positions, and the primitives that compute positions.
#pragma once

#include "ir/builder.h"

namespace onnxfuse::ir {

/// Each position's own index along `axis`, as int64 of `shape`.
Value coordinate(Builder& builder, const Dims& shape, int axis);

/// Indices of any integer type as int64 from 0, with negative ones counted from the end. One that
/// is out of range becomes an error of the run.
Value checked_index(Value indices, Dim extent);

/// Likewise, for positions and lengths, which cannot be negative.
Value checked_position(Value positions, Dim extent);

/// `data` at one index for each of its axes. The indices broadcast together, and are in range.
Value gather(Value data, const Values& indices);

/// NumPy's `take` and `take_along_axis`, for indices that are in range.
Value take(Value data, Value indices, int axis);
Value take_along(Value data, Value indices, int axis);

/// See `Scatter`.
Value scatter(Value data, Value rows, Value updates, Scatter how);

/// The input `state`, with `entries` written over it at distinct `positions` along `axis`. These
/// broadcast with the axes up to that one, and any that is negative is skipped.
Value overwrite(Value state, int axis, Value positions, Value entries);

/// Running totals, each of which includes its own element.
Value scan(Reducer reducer, Value x, int axis);

/// The positions along `axis` of the first `count` elements in sorted order. See `Sort`.
Value argsort(Value x, int axis, Dim count, bool descending);

/// How many of a vector of bools are true, as int64 [1]; and the positions of the first `count`.
Value count_true(Value flags);
Value find_true(Value flags, Dim count);

/// For each of `values` [rows, k], how many of its row of `sorted` [rows, n] are at most it.
Value search_sorted(Value sorted, Value values);

}  // namespace onnxfuse::ir
