// NonMaxSuppression. Each class of each image is a list, of only the boxes whose scores pass.

#include "ops/gather.h"
#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

Value ordered_corners(OpContext& op, Value boxes) {
  const auto field = [&](int index) { return pick(boxes, 1, index); };
  if (op.flag("center_point_box")) {
    return ir::stack({field(1) - field(3) / 2, field(0) - field(2) / 2, field(1) + field(3) / 2,
                      field(0) + field(2) / 2},
                     1);
  }
  return ir::stack({min(field(0), field(2)), min(field(1), field(3)), max(field(0), field(2)),
                    max(field(1), field(3))},
                   1);
}

Value sorted_by(Value items, Value keys, bool descending) {
  return take(items, argsort(keys, 0, keys.size(), descending), 0);
}

Value non_max_suppression(OpContext& op) {
  const Value scores = op.input(1, 3);
  const Dim classes = scores.size(1);
  const Dim boxes = scores.size(2);
  const Value corners = merge_axes(op.input_shaped(0, {scores.size(0), boxes, 4}), 0, 2);
  if (!op.has_input(2) || scores.size() == 0) return full(op.builder(), DType::Int64, {0, 3}, 0);

  // Candidates are positions among all the scores: list by list, and in each the best first.
  const Value passes = op.has_input(4) ? scores > op.scalar(4) : !is_nan(scores);
  Value candidates = true_positions(op, merge_axes(passes, 0, 3));
  candidates = sorted_by(candidates, take(merge_axes(scores, 0, 3), candidates, 0), true);
  if (!known_equal(scores.size(), boxes))
    candidates = sorted_by(candidates, candidates / boxes, false);

  const Value sizes = cast(sum(cast(passes, DType::Int32), {2}), DType::Int64);
  // Within a caller's CUDA graph, the count of candidates may be stale.
  const Value starts =
      min(scan(Reducer::Sum, pad_axis(merge_axes(sizes, 0, 3), 0, 1, 0), 0), candidates.size());
  const Value rows = candidates / (classes * boxes) * boxes + candidates % boxes;
  const Value threshold = op.has_input(3) ? op.scalar(3) : op.builder().real(DType::Float32, 0);
  const Value are_kept = op.builder().add(
      ir::Suppress{}, DType::Bool, candidates.shape(),
      {ordered_corners(op, compact(take(corners, rows, 0))), starts, threshold, op.scalar(2)});

  const Values carried = op.host().carry({candidates, are_kept, count_true(are_kept)});
  const Value kept =
      take(carried[0], find_true(carried[1], max(op.host().read(carried[2])[0], 0)), 0);
  return ir::stack({kept / (classes * boxes), kept / boxes % classes, kept % boxes}, 1);
}

}  // namespace

Table suppression_operators() {
  return {{"NonMaxSuppression",
           10,
           "float32, float32, int64?, float32?, float32? -> int64",
           {},
           "center_point_box:int",
           non_max_suppression}};
}

}  // namespace onnxfuse::ops
