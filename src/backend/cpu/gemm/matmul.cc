#include "backend/cpu/gemm/matmul.h"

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

const std::byte* matrix_of(const Frame& frame, const Array& array, int64_t batch) {
  return frame[array.place].pointer + batch_offset(array.shape, array.strides, batch) *
                                          static_cast<int64_t>(size_of(array.type));
}

Gemm::Problem problem_of(const Call& call, const ir::Sizes& sizes) {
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

}  // namespace

MatMulLaunch::MatMulLaunch(const Call& call, const Binder& binder, GemmKernel kernel,
                           ThreadPool& pool, PackedWeights& packed)
    : left_(binder.array(call.inputs[0])),
      gemm_(call, binder, kernel, problem_of(call, binder.sizes()),
            call.inputs[1].shape.size() == 2, pool, packed) {
  if (!gemm_.is_packed()) right_ = binder.array(call.inputs[1]);
}

void MatMulLaunch::find_rows(const Frame& frame, const Gemm::Block& block,
                             const std::byte** rows) const {
  const int64_t stride = left_.strides.end()[-2] * static_cast<int64_t>(size_of(left_.type));
  const std::byte* first = matrix_of(frame, left_, block.batch) + block.first_row * stride;
  for (int64_t row = 0; row < block.rows; ++row) rows[row] = first + row * stride;
}

void MatMulLaunch::run(const Frame& frame) const {
  const auto rows = std::bind_front(&MatMulLaunch::find_rows, this, std::cref(frame));
  const auto right = [&](int64_t batch) { return matrix_of(frame, *right_, batch); };
  gemm_.run(frame, std::cref(rows), std::cref(right));
}

void MatMulLaunch::run_rows(const Frame& frame, int64_t first, int64_t count) const {
  const auto rows = std::bind_front(&MatMulLaunch::find_rows, this, std::cref(frame));
  gemm_.run_rows(frame, std::cref(rows), first, count);
}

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
