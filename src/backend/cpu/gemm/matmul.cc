#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/gemm/rows.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/math.h"

namespace onnxfuse::backend::cpu {
namespace {

// In elements, for the matrix at a row-major position among the leading axes.
int64_t batch_offset(const Shape& shape, const Shape& strides, int64_t batch) {
  int64_t offset = 0;
  for (int axis = length(shape) - 3; axis >= 0; batch /= shape[axis--]) {
    offset += batch % shape[axis] * strides[axis];
  }
  return offset;
}

class MatMulLaunch : public Launch {
 public:
  MatMulLaunch(const Call& call, const Binder& binder, GemmKernel kernel, ThreadPool& pool,
               PackedWeights& packed)
      : left_(binder.array(call.inputs[0])),
        gemm_(call, binder, kernel, problem(call, binder.sizes()), shares_right(call), pool,
              packed) {
    if (!gemm_.is_packed()) right_ = binder.array(call.inputs[1]);
  }

  void run(const Frame& frame) const override {
    const auto matrix = [&](const Array& array, int64_t batch) {
      return frame[array.place].pointer + batch_offset(array.shape, array.strides, batch) *
                                              static_cast<int64_t>(size_of(array.type));
    };
    const auto find_rows = [&](const Gemm::Block& block, const std::byte** rows) {
      const int64_t stride = left_.strides.end()[-2] * static_cast<int64_t>(size_of(left_.type));
      const std::byte* first = matrix(left_, block.batch) + block.first_row * stride;
      for (int64_t row = 0; row < block.rows; ++row) rows[row] = first + row * stride;
    };
    const auto find_right = [&](int64_t batch) { return matrix(*right_, batch); };
    gemm_.run(frame, std::cref(find_rows), std::cref(find_right));
  }

  std::string schedule() const override { return gemm_.schedule(); }

 private:
  static Gemm::Problem problem(const Call& call, const ir::Sizes& sizes) {
    const auto& matmul = std::get<ir::MatMul>(call.primitive);
    const Shape left = sizes(call.inputs[0].shape);
    const Shape strides = sizes(call.inputs[1].strides);
    return {.batches = product_of(std::span(left).first(left.size() - 2)),
            .rows = left.end()[-2],
            .segments = 1,
            .right = {call.inputs[1].type,
                      {sizes(call.inputs[1].shape.end()[-2])},
                      {strides.end()[-2]},
                      sizes(call.inputs[1].shape.back()),
                      strides.back(),
                      1,
                      0,
                      matmul.coding}};
  }

  static bool shares_right(const Call& call) { return call.inputs[1].shape.size() == 2; }

  Array left_;
  Gemm gemm_;
  std::optional<Array> right_;
};

}  // namespace

LaunchPtr bind_matmul(const Call& call, const Binder& binder, GemmKernel kernel, ThreadPool& pool,
                      PackedWeights& packed) {
  return std::make_shared<MatMulLaunch>(call, binder, kernel, pool, packed);
}

bool has_stored_weights(ir::Value call) {
  return compiler::base_of(call.operand(1).node()).is<ir::Constant, ir::Literal>();
}

bool gemm_reads_in_place(int operand, const Region& region) {
  return operand == 0 ? region.is_contiguous(-1) : operand == 1 || region.is_dense();
}

ir::Value with_wide_rows(ir::Value call) {
  ir::Values operands = call.operands();
  operands[0] = widen(operands[0]);
  return call.with_operands(operands);
}

TableRow gemm_row(ThreadPool& pool, PackedWeights& packed) {
  return {{.name = "gemm",
           .kind = Implementation::Kind::Product,
           .summary = "floats, from panels that are packed once",
           .accepts = [](ir::Value call) { return is_float(call.type()); },
           .lower = with_wide_rows,
           .reads_in_place = gemm_reads_in_place},
          [&](const Call& call, const Binder& binder) {
            const GemmKernel kernel(portable_microkernels(call.inputs[1].type));
            return bind_matmul(call, binder, kernel, pool, packed);
          }};
}

}  // namespace onnxfuse::backend::cpu
