// NonMaxSuppression. Every class of every image picks its next box at the same time.

#include <cmath>

#include "ops/gather.h"
#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

// The picks of the first round. Each later round doubles, until no box is left.
constexpr int64_t kFirstRound = 32;

/// Each member is [list, box].
struct Boxes {
  Value top, left, bottom, right;

  Value area() const { return (bottom - top) * (right - left); }

  template <typename Change>
  Boxes each(Change change) const {
    return {change(top), change(left), change(bottom), change(right)};
  }
};

Boxes corners_of(OpContext& op) {
  const auto field = [&](int index) { return pick(op.input(0), 2, index); };
  if (op.flag("center_point_box")) {
    return {field(1) - field(3) / 2, field(0) - field(2) / 2, field(1) + field(3) / 2,
            field(0) + field(2) / 2};
  }
  return {min(field(0), field(2)), min(field(1), field(3)), max(field(0), field(2)),
          max(field(1), field(3))};
}

Value overlap(const Boxes& a, Value area_of_a, const Boxes& b) {
  const Value shared = max(min(a.bottom, b.bottom) - max(a.top, b.top), 0) *
                       max(min(a.right, b.right) - max(a.left, b.left), 0);
  return shared / (area_of_a + b.area() - shared);
}

/// Makes `count` picks from `ranking`, which numbers each list's candidates, best first. Those that
/// may still be picked are 1 in `remaining`. Gives what then remains, and the picks
/// [count, list, 1], which are -1 for a list that has run out.
Values pick_boxes(OpContext& op, Value ranking, Value remaining, Dim count) {
  const Value image = coordinate(op.builder(), ranking.shape(), 0) / op.input(1).size(1);
  const Boxes boxes =
      corners_of(op).each([&](Value side) { return compact(gather(side, {image, ranking})); });
  const Value areas = compact(boxes.area());
  const Value threshold = op.has_input(3) ? op.scalar(3) : op.builder().real(DType::Float32, 0);
  return loop(op.builder(), count, {remaining}, [&](Value /*trip*/, const Values& states) {
    const Value first = reduce(Reducer::ArgMax, states[0], {1});
    const auto at_first = [&](Value x) { return take_along(x, first, 1); };
    const Value is_other = !equal(coordinate(remaining.builder(), remaining.shape(), 1), first);
    const Value survives = is_other & !(overlap(boxes, areas, boxes.each(at_first)) > threshold);
    return Values{where(survives, states[0], 0),
                  where(at_first(states[0]) > 0, at_first(ranking), -1)};
  });
}

Value non_max_suppression(OpContext& op) {
  const Value all_scores = op.input(1, 3);
  const Dim classes = all_scores.size(1);
  op.input_shaped(0, {all_scores.size(0), all_scores.size(2), 4});
  const auto longest = [&](Value flags) {
    return op.host().read(reduce(Reducer::Max, sum(cast(flags, DType::Int64), {1}), {0, 1}))[0];
  };
  const Value nothing = full(op.builder(), DType::Int64, {0, 3}, 0);
  if (!op.has_input(2) || op.dim(2) <= 0 || all_scores.size() == 0) return nothing;

  const Value scores = merge_axes(all_scores, 0, 2);
  const Value passes = op.has_input(4) ? scores > op.scalar(4) : !is_nan(scores);
  Dim candidates = longest(passes);
  if (candidates <= 0) return nothing;
  Value ranking = op.host().carry(
      {argsort(where(passes, max(scores, -0x1.fffffep127), -HUGE_VAL), 1, candidates, true)})[0];
  Value remaining = cast(take_along(passes, ranking, 1), DType::Int32);

  Values rounds;
  for (Dim wanted = op.dim(2), round = kFirstRound;; wanted = wanted - round, round = round * 2) {
    const Dim most = min(wanted, candidates);
    const Values results = op.host().carry(pick_boxes(op, ranking, remaining, min(most, round)));
    rounds.push_back(results[1]);
    if (most <= round) break;
    candidates = longest(results[0]);
    if (candidates <= 0) break;
    // The next round passes over the survivors alone, which the stable sort keeps in order.
    const Value survivors = argsort(results[0], 1, candidates, true);
    const Values kept =
        op.host().carry({take_along(ranking, survivors, 1), take_along(results[0], survivors, 1)});
    ranking = kept[0];
    remaining = kept[1];
  }

  const Value picks = transpose(squeeze(concat(rounds, 0), {2}), {1, 0});
  const Value flat = reshape(picks, {picks.size()});
  const Value made = true_positions(op, flat >= 0);
  const Value list = made / picks.size(1);
  return ir::stack({list / classes, list % classes, take(flat, made, 0)}, 1);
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
