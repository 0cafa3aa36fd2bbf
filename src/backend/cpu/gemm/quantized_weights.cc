#include "backend/cpu/gemm/rows.h"
#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend::cpu {
namespace {

using ir::Dim;
using ir::Dims;
using ir::Op;
using ir::Value;

// Smaller weights cost nothing to dequantise.
constexpr double kLeastElements = 4096;

/// `(codes - zero) * scale`, each with the matrix's columns first and then the axes of its depth.
struct Quantized {
  Value codes;  // Int32, from 0.
  Value zero;
  Value scale;
  int bits;
};

// Zero unless the values plainly fit in a field of a word.
int bits_of_codes(const ir::Node& codes) {
  if (codes.type == DType::Int8 || codes.type == DType::UInt8) return 8;
  const auto mask = codes.is(Op::And) ? uniform_value(codes.operand(1)) : std::nullopt;
  for (const int bits : {2, 4, 8}) {
    if (mask && known_equal(*mask, (1 << bits) - 1)) return bits;
  }
  return 0;
}

std::optional<Quantized> as_quantized(Value matrix) {
  const bool columns_lead = as_transpose(matrix.node()) == std::vector{1, 0};
  Value x = columns_lead ? matrix.operand(0) : matrix;
  if (columns_lead && x.node().is<ir::Reshape>()) x = x.operand(0);
  if (x.node().is(Op::Promote)) x = x.operand(0);
  if (!x.node().is(Op::Mul) || x.type() != DType::Float32) return std::nullopt;

  const bool has_zero = x.operand(0).node().is(Op::Sub);
  const Value converted = has_zero ? x.operand(0).operand(0) : x.operand(0);
  const int bits = converted.node().is(Op::Cast) ? bits_of_codes(converted.node().operand(0)) : 0;
  if (bits == 0 || (columns_lead && !known_equal(x.size(0), matrix.size(1)))) return std::nullopt;

  const auto arranged = [&](Value part) { return columns_lead ? part : transpose(part, {1, 0}); };
  const Value codes = converted.operand(0);
  const Value zero = has_zero ? x.operand(0).operand(1) : full_like(x, 0);
  const int lift = codes.type() == DType::Int8 ? 128 : 0;
  return Quantized{arranged(cast(codes, DType::Int32) + lift), arranged(zero + lift),
                   arranged(x.operand(1)), bits};
}

/// A block is the axes along which neither parameter changes.
struct Blocking {
  explicit Blocking(const Quantized& weights)
      : order(integers(0, weights.codes.rank())), outer(weights.codes.shape()) {
    const auto inner = std::ranges::stable_partition(order, [&](int axis) {
      return axis == 0 || !is_broadcast(weights.scale.node(), axis) ||
             !is_broadcast(weights.zero.node(), axis);
    });
    for (const int axis : inner) block *= std::exchange(outer[axis], 1);
  }

  std::vector<int> order;  // With a block's axes last.
  Dims outer;              // With 1 for each of them.
  Dim block = 1;
};

bool has_quantized_weights(Value call) {
  if (call.rank() != 2 || call.type() == DType::Float64 || !call.operand(1).node().is_constant)
    return false;
  const std::optional<Quantized> weights = as_quantized(call.operand(1));
  return weights && Blocking(*weights).block % (32 / weights->bits) == 0;
}

Value with_packed_weights(Value call) {
  const Quantized weights = *as_quantized(call.operand(1));
  const Blocking blocking(weights);
  const Dims& shape = weights.codes.shape();
  const Dim block = blocking.block;
  const int fields = 32 / weights.bits;
  Value rows = call.operand(0);
  const Dim columns = shape[0];
  const Dim blocks = rows.size(1) / block;
  const auto header = [&](Value parameter) {
    const Value each = crop(parameter, Dims(shape.size()), blocking.outer);
    return bitcast(reshape(each, {columns, blocks, 1}), DType::Int32);
  };
  const Value codes =
      reshape(transpose(weights.codes, blocking.order), {columns, blocks, block / fields, fields});
  const Value shifts = cast(rows.builder().iota(fields) * weights.bits, DType::Int32);
  const Value words = squeeze(sum(codes << shifts, {3}), {3});
  const Value packed = ir::concat({header(weights.scale), header(weights.zero), words}, 2);

  // One copy will do to bring the rows into the same order.
  if (rows.node().is<ir::Copy>()) rows = rows.operand(0);
  const Value split = split_axis(rows, 1, ir::sizes_of(shape, 1, length(shape)));
  ir::MatMul matmul = *call.node().as<ir::MatMul>();
  matmul.code_bits = weights.bits;
  matmul.block = block.concrete();
  return call.builder().add(matmul, call.type(), call.shape(),
                            {widen(reshape(transpose(split, blocking.order), rows.shape())),
                             transpose(merge_axes(packed, 1, 3), {1, 0})});
}

}  // namespace

TableRow quantized_weights_row(ThreadPool& pool, PackedWeights& packed) {
  return {{.name = "quantized_weights",
           .kind = Implementation::Kind::Product,
           .summary = "floats times quantised weights, which are expanded in the L1 cache",
           .accepts = has_quantized_weights,
           .is_preferred =
               [](Value call) { return ir::estimate(call.operand(1).shape()) >= kLeastElements; },
           .lower = with_packed_weights,
           .reads_in_place = gemm_reads_in_place},
          [&](const Call& call, const Binder& binder) {
            const GemmKernel kernel(portable_microkernels(DType::Float32));
            return bind_matmul(call, binder, kernel, pool, packed);
          }};
}

}  // namespace onnxfuse::backend::cpu
