#include "ops/matmul.h"

#include "ops/operator.h"

namespace onnxfuse::ops {

Value matmul_with_vectors(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) fail<InputError>("cannot multiply a scalar as a matrix");
  const Value product = matmul(a.rank() == 1 ? unsqueeze(a, {0}) : a,  //
                               b.rank() == 1 ? unsqueeze(b, {1}) : b);
  AxisSet added;
  if (a.rank() == 1) added.add(product.rank() - 2);
  if (b.rank() == 1) added.add(product.rank() - 1);
  return squeeze(product, added);
}

namespace {

Value lower_matmul(Call& op) { return matmul_with_vectors(op.input(0), op.input(1)); }

Value gemm(Call& op) {
  const auto matrix = [&](int index, std::string_view transposed) {
    return op.flag(transposed) ? transpose(op.input(index, 2), {1, 0}) : op.input(index, 2);
  };
  const auto scaled = [](Value x, double scale) {
    if (scale == 1) return x;
    return promote((is_float(x.type()) ? widen(x) : cast(x, DType::Float64)) * scale, x.type());
  };
  const Value product =
      scaled(matmul(matrix(0, "transA"), matrix(1, "transB")), op.real("alpha", 1));
  const double beta = op.real("beta", 1);
  if (!op.has_input(2) || beta == 0) return product;
  return product + broadcast_to(scaled(op.input(2), beta), product.shape());
}

// Gaussian elimination, which at each step moves the row with the largest pivot out of play.
Value determinant(Call& op) {
  const Value x = widen(op.input_of_rank_at_least(0, 2));
  const Dim size = x.size(-1);
  if (x.size(-2) != size) op.reject("{}, must hold square matrices", op.describe(0));
  const Value matrices = merge_axes(x, 0, x.rank() - 2);
  Value result = full(op.builder(), x.type(), {matrices.size(0), 1, 1}, 1);
  const Value row = along_axis(op.builder().iota(size), 1, 3);
  const auto eliminate = [&](Value step, const Values& states) {
    const auto column_of = [&](Value rows) { return unsqueeze(take(rows, step, 2), {2}); };
    const Value best =
        reduce(Reducer::ArgMax, where(row >= step, abs(column_of(states[0])), -1), {1});
    const Value leading = take_along(states[0], broadcast_to(best, {matrices.size(0), 1, size}), 1);
    const Value pivot = column_of(leading);
    const Value displaced = unsqueeze(take(states[0], step, 1), {1});
    const Value factors =
        where(equal(row, best), column_of(displaced), column_of(states[0])) / pivot;
    return Values{where(equal(row, best), displaced, states[0]) -
                      where(equal(pivot, 0), 0, factors) * leading,
                  states[1] * where(equal(best, step), pivot, -pivot)};
  };
  if (size > 0) result = loop(op.builder(), size, {matrices, result}, eliminate)[1];
  return reshape(result, ir::sizes_of(x.shape(), 0, x.rank() - 2));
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
