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

}  // namespace

Table matmul_operators() {
  return {
      {"MatMul", 1, "T, T -> T", {kNumbers}, "", lower_matmul},
      {"Gemm",
       6,
       "T, T, T? -> T",
       {kNumbers},
       "alpha:float beta:float transA:int transB:int broadcast:int",
       gemm},
  };
}

}  // namespace onnxfuse::ops
