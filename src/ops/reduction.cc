#include <cmath>

#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

// Each of these keeps the reduced axes.

Value as_real(Value x) { return is_float(x.type()) ? widen(x) : cast(x, DType::Float64); }

Value total(Value x, AxisSet axes) { return sum(x, axes); }
Value multiplied(Value x, AxisSet axes) { return reduce(Reducer::Product, x, axes); }
Value greatest(Value x, AxisSet axes) { return reduce(Reducer::Max, x, axes); }
Value least(Value x, AxisSet axes) { return reduce(Reducer::Min, x, axes); }
Value sum_square(Value x, AxisSet axes) { return sum(widen(x) * widen(x), axes); }
Value l1_norm(Value x, AxisSet axes) { return sum(abs(x), axes); }
Value log_sum(Value x, AxisSet axes) { return log(sum(as_real(x), axes)); }

Value l2_norm(Value x, AxisSet axes) {
  return axes.empty() ? abs(x) : sqrt(sum_square(as_real(x), axes));
}

Value log_sum_exp(Value x, AxisSet axes) {
  if (axes.empty()) return x;
  const Value peak = as_real(greatest(x, axes));
  const Value shift = where(abs(peak) < HUGE_VAL, peak, 0);
  return log(sum(exp(as_real(x) - shift), axes)) + shift;
}

template <Value (*kReduce)(Value, AxisSet)>
Value reduction(OpContext& op) {
  const Value x = op.input(0);
  std::vector<int> axes = op.axes(op.concrete(1, "axes").value_or(std::vector<int64_t>{}));
  if (axes.empty() && !op.flag("noop_with_empty_axes")) axes = integers(0, x.rank());
  const Value result = promote(kReduce(x, axes), x.type());
  return op.flag("keepdims", true) ? result : squeeze(result, axes);
}

template <Reducer kFirst, Reducer kLast>
Value arg_reduction(OpContext& op) {
  const int axis = op.axis(op.integer("axis"));
  if (op.input(0).size(axis) == 0) {
    op.reject("axis {} of {}, is empty, so there is no index to give", axis, op.describe(0));
  }
  const Value index = reduce(op.flag("select_last_index") ? kLast : kFirst, op.input(0), {axis});
  return op.flag("keepdims", true) ? index : squeeze(index, {axis});
}

}  // namespace

Table reduction_operators() {
  constexpr std::string_view kReduces = "T, index? -> T";
  constexpr std::string_view kAxes = "axes:ints keepdims:int noop_with_empty_axes:int";
  constexpr std::string_view kAxis = "axis:int keepdims:int select_last_index:int";
  return {
      {"ReduceSum", 1, kReduces, {kNumbers}, kAxes, reduction<total>},
      {"ReduceMean", 1, kReduces, {kNumbers}, kAxes, reduction<ir::mean>},
      {"ReduceProd", 1, kReduces, {kNumbers}, kAxes, reduction<multiplied>},
      {"ReduceMax", 1, kReduces, {kComputable}, kAxes, reduction<greatest>},
      {"ReduceMin", 1, kReduces, {kComputable}, kAxes, reduction<least>},
      {"ReduceSumSquare", 1, kReduces, {kNumbers}, kAxes, reduction<sum_square>},
      {"ReduceL1", 1, kReduces, {kNumbers}, kAxes, reduction<l1_norm>},
      {"ReduceL2", 1, kReduces, {kNumbers}, kAxes, reduction<l2_norm>},
      {"ReduceLogSum", 1, kReduces, {kNumbers}, kAxes, reduction<log_sum>},
      {"ReduceLogSumExp", 1, kReduces, {kNumbers}, kAxes, reduction<log_sum_exp>},
      {"ArgMax",
       1,
       "T -> int64",
       {kNumbers},
       kAxis,
       arg_reduction<Reducer::ArgMax, Reducer::LastArgMax>},
      {"ArgMin",
       1,
       "T -> int64",
       {kNumbers},
       kAxis,
       arg_reduction<Reducer::ArgMin, Reducer::LastArgMin>},
  };
}

}  // namespace onnxfuse::ops
