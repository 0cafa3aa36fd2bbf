// Operators that depend on the order of elements: running totals, and sorting.

#include "ops/gather.h"
#include "ops/operator.h"

#include <numbers>

namespace onnxfuse::ops {
namespace {

template <Reducer kReducer>
Value cumulative(OpContext& op) {
  const int axis = op.axis(op.dim(1).concrete());
  const auto in_order = [&](Value x) { return op.flag("reverse") ? reverse(x, axis) : x; };
  Value x = in_order(op.input(0));
  if (op.flag("exclusive"))
    x = pad_axis(x, axis, 1, -1, op.builder().real(x.type(), kReducer == Reducer::Sum ? 0 : 1));
  return in_order(scan(kReducer, x, axis));
}

// No one shift keeps every prefix from overflowing and from vanishing, so prefixes of doubling
// length are combined as logarithms.
Value log_cumulative_sum_exp(OpContext& op) {
  const int axis = op.axis(op.integer("axis"));
  Value totals = op.wide(0);
  for (int64_t reach = 1; reach < totals.size(axis); reach *= 2) {
    const Value earlier =
        pad_axis(totals, axis, reach, -reach, op.builder().real(totals.type(), -HUGE_VAL));
    totals = compact(max(totals, earlier) + where(equal(totals, earlier), std::numbers::ln2,
                                                  softplus(-abs(totals - earlier))));
  }
  return totals;
}

Data top_k(OpContext& op) {
  const Value x = op.input(0);
  const int axis = op.axis(op.integer("axis", -1));
  const Dim count = op.has("k") ? Dim(op.integer("k")) : op.dim(1);
  if (count < 0 || count > x.size(axis)) {
    op.reject("k is {}; axis {} of {}, allows 0 to {}", count.text(), axis, op.describe(0),
              x.size(axis).text());
  }
  const Value positions = argsort(x, axis, count, op.flag("largest", true));
  return {take_along(x, positions, axis), positions};
}

Value sorting(Value vector) { return argsort(vector, 0, vector.size(), false); }

// Sorts stably by each column in turn, from the last.
Value lexical_order(OpContext& op, Value rows) {
  const Dim columns = rows.size(1);
  if (known_equal(columns, 1)) return sorting(pick(rows, 1, 0));
  const Value unsorted = rows.builder().iota(rows.size(0));
  if (rows.size() == 0) return unsorted;
  return loop(op.builder(), columns, {unsorted}, [&](Value trip, const Values& order) {
    return Values{take(order[0], sorting(gather(rows, {order[0], (columns - 1) - trip})), 0)};
  })[0];
}

Value inverse_permutation(Value order) {
  const Value places = unsqueeze(order.builder().iota(order.size()), {1});
  return squeeze(scatter(places, order, places, {.rows_are_unique = true}), {1});
}

Data unique(OpContext& op) {
  const int axis = op.has("axis") ? op.axis(op.integer("axis")) : 0;
  const Value x = op.has("axis") ? op.input(0) : reshape(op.input(0), {op.input(0).size()});
  const Value rows = merge_axes(move_axis(x, axis, 0), 1, x.rank());
  const Value sorted_order = lexical_order(op, rows);
  const Value sorted = take(rows, sorted_order, 0);
  const Value previous = pad_axis(sorted, 0, 1, -1);
  const Value differs = !(equal(sorted, previous) | (is_nan(sorted) & is_nan(previous)));
  const Value begins_run =
      squeeze(reduce(Reducer::Max, differs, {1}), {1}) | equal(op.builder().iota(rows.size(0)), 0);

  const Values carried = op.host().carry({sorted_order, begins_run});
  const Value order = carried[0];
  const Value starts = true_positions(op, carried[1]);
  const Value ends = pad_axis(starts, 0, -1, 1, op.builder().integer(DType::Int64, order.size()));
  Value firsts = take(order, starts, 0);
  Value counts = ends - starts;
  Value numbers = take(scan(Reducer::Sum, cast(carried[1], DType::Int64), 0) - 1,
                       inverse_permutation(order), 0);
  if (!op.flag("sorted", true)) {
    const Value appearance = sorting(firsts);
    firsts = take(firsts, appearance, 0);
    counts = take(counts, appearance, 0);
    numbers = take(inverse_permutation(appearance), numbers, 0);
  }
  return {take(x, firsts, axis), firsts, numbers, counts};
}

}  // namespace

Table ordering_operators() {
  return {
      {"LogCumSumExp", 29, "T -> T", {kFloats}, "axis:int", log_cumulative_sum_exp},
      {"CumSum",
       11,
       "T, index -> T",
       {kNumbers},
       "exclusive:int reverse:int",
       cumulative<Reducer::Sum>},
      {"CumProd",
       26,
       "T, index -> T",
       {kNumbers},
       "exclusive:int reverse:int",
       cumulative<Reducer::Product>},
      {"TopK", 1, "T -> T, int64", {kNumbers}, "axis:int k:int!", top_k},
      {"TopK", 10, "T, int64 -> T, int64", {kNumbers}, "axis:int largest:int sorted:int", top_k},
      {"Unique",
       11,
       "T -> T, int64?, int64?, int64?",
       {kComputable},
       "axis:int sorted:int",
       unique},
  };
}

}  // namespace onnxfuse::ops
