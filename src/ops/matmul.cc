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

Value determinant(OpContext& op) {
  const Value x = widen(op.input_of_rank_at_least(0, 2));
  if (x.size(-2) != x.size(-1)) op.reject("{}, must hold square matrices", op.describe(0));
  const Value stacked = merge_axes(x, 0, x.rank() - 2);
  return reshape(op.builder().add(ir::Determinant{}, x.type(), {stacked.size(0)}, {stacked}),
                 ir::sizes_of(x.shape(), 0, x.rank() - 2));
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
