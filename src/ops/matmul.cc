#include "ops/matmul.h"

#include "ops/operator.h"

namespace onnxfuse::ops {

Value matmul_with_vectors(Value a, Value b, const std::function<Value(Value, Value)>& multiply) {
  if (a.rank() == 0 || b.rank() == 0) fail<InputError>("cannot multiply a scalar as a matrix");
  const Value product = multiply(a.rank() == 1 ? unsqueeze(a, {0}) : a,  //
                                 b.rank() == 1 ? unsqueeze(b, {1}) : b);
  AxisSet added;
  if (a.rank() == 1) added.add(product.rank() - 2);
  if (b.rank() == 1) added.add(product.rank() - 1);
  return squeeze(product, added);
}

namespace {

Value lower_matmul(OpContext& op) { return matmul_with_vectors(op.input(0), op.input(1)); }

}  // namespace

Value gemm_operand(OpContext& op, int index, std::string_view transposed) {
  const Value x = index == 0 ? op.input_of_rank_at_least(0, 1) : op.input(index, 2);
  return op.flag(transposed) && x.rank() > 1 ? move_axis(x, x.rank() - 1, x.rank() - 2) : x;
}

Value gemm(OpContext& op) {
  const auto scaled = [](Value x, double scale) {
    if (scale == 1) return x;
    return promote((is_float(x.type()) ? widen(x) : cast(x, DType::Float64)) * scale, x.type());
  };
  const Value product =
      scaled(matmul_with_vectors(gemm_operand(op, 0, "transA"), gemm_operand(op, 1, "transB")),
             op.real("alpha", 1));
  const double beta = op.real("beta", 1);
  if (!op.has_input(2) || beta == 0) return product;
  return product + broadcast_to(scaled(op.input(2), beta), product.shape());
}

namespace {

/// Takes `steps` steps of Gaussian elimination, each of which moves the row with the largest pivot
/// out of play. Gives the matrices that are left, and `product` times the signed pivots.
Values eliminate(Value matrices, int down, Value product, Dim steps) {
  const int across = down + 1;
  const Value row = along_axis(matrices.builder().iota(matrices.size(down)), down, 3);
  Dims one_row = matrices.shape();
  one_row[down] = 1;
  const auto body = [&](Value step, const Values& states) {
    const auto line = [&](Value rows, int axis) {
      return unsqueeze(take(rows, step, axis), {axis});
    };
    const Value best =
        reduce(Reducer::ArgMax, where(row >= step, abs(line(states[0], across)), -1), {down});
    const Value leading = compact(take_along(states[0], broadcast_to(best, one_row), down));
    const Value pivot = line(leading, across);
    const Value swapped = where(compact(equal(row, best)), line(states[0], down), states[0]);
    const Value factors = compact(where(equal(pivot, 0), 0, line(swapped, across) / pivot));
    return Values{swapped - factors * leading, states[1] * where(equal(best, step), pivot, -pivot)};
  };
  const Values results = loop(matrices.builder(), steps, {matrices, product}, body);
  const Dim left = matrices.size(down) - steps;
  return {slice(slice(results[0], down, steps, left), across, steps, left), results[1]};
}

Value determinant(OpContext& op) {
  const Value x = widen(op.input_of_rank_at_least(0, 2));
  const Dim size = x.size(-1);
  if (x.size(-2) != size) op.reject("{}, must hold square matrices", op.describe(0));
  // Many small matrices lie side by side, so that vectors run across them.
  const Value stacked = merge_axes(x, 0, x.rank() - 2);
  const bool are_many = stacked.size(0).estimate() > size.estimate();
  const int down = are_many ? 0 : 1;

  Values states = {are_many ? move_axis(stacked, 0, 2) : stacked,
                   unsqueeze(full(op.builder(), x.type(), {stacked.size(0)}, 1), {down, down + 1})};
  // A loop's shapes are fixed, so several loops let the matrices shrink, which halves the work.
  for (int loops = 4; loops > 0; --loops) {
    const Dim steps = states[0].size(down) / loops;
    if (steps > 0) states = eliminate(states[0], down, states[1], steps);
  }
  return reshape(states[1], ir::sizes_of(x.shape(), 0, x.rank() - 2));
}

}  // namespace

Table matmul_operators() {
  return {
      {"MatMul", 1, "T, T -> T", {kNumbers}, "", lower_matmul},
      {"Det", 11, "T -> T", {kFloats}, "", determinant},
      {"Gemm",
       6,
       "T, T, T? -> T",
       {kNumbers},
       "alpha:float beta:float transA:int transB:int broadcast:int",
       gemm},
  };
}

}  // namespace onnxfuse::ops
