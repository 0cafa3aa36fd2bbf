// Finds the dequantisation behind a product's weights, and packs its codes as they are.
#include <cmath>
#include "backend/cpu/gemm/rows.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/bit_fields.h"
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

/// `(codes - zero) * scale`, each with the weights' leading axes and then the axes of their depth.
struct Quantized {
  Value rows;   // That they are multiplied by.
  Value codes;  // Int32, from 0.
  Value zero;
  Value scale;
  int bits;
  int leading;

  // A block is the axes along which neither parameter changes.
  std::vector<int> order;  // With a block's axes last.
  Dims outer;              // With 1 for each of them.
  Dim block = 1;
};

// Zero unless the values plainly fit in a field of a word.
int bits_of_codes(const ir::Node& codes) {
  if (codes.type == DType::Int8) return 8;
  const auto mask = codes.is(Op::And) ? uniform_value(codes.operand(1)) : std::nullopt;
  for (const int bits : {2, 4, 8}) {
    if (mask && known_equal(*mask, (1 << bits) - 1)) return bits;
  }
  return codes.type == DType::UInt8 ? 8 : 0;
}

// Every product's weights with their depth last.
Value weights_of(Value call) {
  return call.node().is<ir::MatMul>() ? transpose(call.operand(1), {1, 0}) : call.operand(1);
}

// A model may take the first field of every byte, then the second, and so on, with its rows
// reordered to match. These are the rows as they were, which suit the bytes as they are.
std::optional<Value> before_sorting_by_field(Value rows, Dim fields) {
  Value x = rows;
  while (x.node().is<ir::Reshape, ir::Copy>() || compiler::keeps_order(x.node())) x = x.operand(0);
  const int last = x.rank() - 1;
  if (last < 1 || as_transpose(x.node()) != concatenated(integers(0, last - 1), {last, last - 1}) ||
      !known_equal(x.size(-2), fields) || !known_equal(fields * x.size(-1), rows.size(-1)))
    return std::nullopt;
  return reshape(x.operand(0), rows.shape());
}

std::optional<Quantized> as_quantized(Value call) {
  const Value weights = weights_of(call);
  const std::optional<std::vector<int>> order = as_transpose(weights.node());
  Value x = order || weights.node().is<ir::Reshape>() ? weights.operand(0) : weights;
  if (x.node().is(Op::Promote)) x = x.operand(0);
  if (!x.node().is(Op::Mul) || x.type() != DType::Float32) return std::nullopt;
  const bool has_zero = x.operand(0).node().is(Op::Sub);
  const Value converted = has_zero ? x.operand(0).operand(0) : x.operand(0);
  const int bits = converted.node().is(Op::Cast) ? bits_of_codes(converted.node().operand(0)) : 0;
  const int leading = weights.rank() - 1;
  const auto leads = [&](Value part) {
    return ir::sizes_of(part.shape(), 0, std::min(leading, part.rank()));
  };
  if (bits == 0 || (!order && !known_equal(leads(x), leads(weights)))) return std::nullopt;

  const std::optional<Value> unsorted =
      order || x.rank() <= leading ? std::nullopt
                                   : before_sorting_by_field(call.operand(0), x.size(leading));
  const auto arranged = [&](Value part) {
    return order      ? transpose(part, *order)
           : unsorted ? move_axis(part, leading, part.rank() - 1)
                      : part;
  };
  const Value codes = converted.operand(0);
  const Value zero = has_zero ? x.operand(0).operand(1) : full_like(x, 0);
  const int lift = codes.type() == DType::Int8 ? 128 : 0;
  Quantized found{unsorted.value_or(call.operand(0)),
                  arranged(cast(codes, DType::Int32) + lift),
                  arranged(zero + lift),
                  arranged(x.operand(1)),
                  bits,
                  leading,
                  integers(0, x.rank()),
                  arranged(x).shape()};
  const auto inner = std::ranges::stable_partition(found.order, [&](int axis) {
    return axis < leading || !is_broadcast(found.scale.node(), axis) ||
           !is_broadcast(found.zero.node(), axis);
  });
  for (const int axis : inner) found.block *= std::exchange(found.outer[axis], 1);
  return found;
}

bool has_quantized_weights(Value call) {
  if ((call.node().is<ir::MatMul>() && call.rank() != 2) || call.type() == DType::Float64 ||
      !call.operand(1).node().is_constant)
    return false;
  const std::optional<Quantized> weights = as_quantized(call);
  return weights && weights->block % (32 / weights->bits) == 0;
}

ir::Coding coding_of(const Quantized& weights) {
  const double zero = uniform_real(weights.zero.node()).value_or(-1);
  const bool is_a_code = zero >= 0 && zero < 1 << weights.bits && zero == std::round(zero);
  return {weights.bits, weights.block.concrete(),
          is_a_code ? static_cast<int>(zero) : ir::Coding::kOwnZeros};
}

// In the layout that `ir::Coding` describes, with the depth last.
Value packed_words(const Quantized& weights, Dim depth) {
  const Dims& shape = weights.codes.shape();
  const Dims blocks =
      concatenated(ir::sizes_of(shape, 0, weights.leading), {depth / weights.block});
  const auto header = [&](Value parameter) {
    const Value each = crop(parameter, Dims(shape.size()), weights.outer);
    return bitcast(reshape(each, concatenated(blocks, {1})), DType::Int32);
  };
  const int last = length(blocks);
  const Value codes =
      reshape(transpose(weights.codes, weights.order), concatenated(blocks, {weights.block}));
  const Value words = ir::join_fields(codes, last, weights.bits, 32 / weights.bits);
  ir::Values parts{header(weights.scale), header(weights.zero), words};
  if (coding_of(weights).header_words() == 1) parts.erase(parts.begin() + 1);
  return merge_axes(ir::concat(parts, last), last - 1, last + 1);
}

template <typename Product>
Value with_packed_weights(Value call) {
  const Quantized weights = *as_quantized(call);
  ir::Values operands = call.operands();
  const Value rows = weights.rows;
  const Value split =
      split_axis(rows, weights.leading,
                 ir::sizes_of(weights.codes.shape(), weights.leading, weights.codes.rank()));
  const Value words = packed_words(weights, rows.size(-1));
  operands[0] = widen(reshape(transpose(split, weights.order), rows.shape()));
  operands[1] = std::same_as<Product, ir::MatMul> ? transpose(words, {1, 0}) : words;
  Product product = *call.node().as<Product>();
  product.coding = coding_of(weights);
  return call.builder().add(product, call.type(), call.shape(), operands);
}

bool has_large_weights(Value call) {
  return ir::estimate(call.operand(1).shape()) >= kLeastElements;
}

}  // namespace

TableRow bytes_by_nibbles_row(ThreadPool& pool, PackedWeights& packed) {
  const auto accepts = [](Value call) {
    if (call.node().as<ir::MatMul>()->accuracy != ir::MatMul::Accuracy::Rough ||
        !has_quantized_weights(call))
      return false;
    const Quantized weights = *as_quantized(call);
    return weights.bits == 4 && weights.block % RowBytes::kCount == 0;
  };
  const std::optional<NibbleKernel> nibbles = find_nibble_kernel();
  return {{.name = "bytes_by_nibbles",
           .kind = Implementation::Kind::Product,
           .summary = "rows quantised to bytes, times 4-bit weights, where the model allows it",
           .is_available = nibbles.has_value(),
           .accepts = accepts,
           .is_preferred = has_large_weights,
           .lower = with_packed_weights<ir::MatMul>,
           .reads_in_place = gemm_reads_in_place},
          [&, nibbles](const Call& call, const Binder& binder) {
            const GemmKernel kernel(portable_microkernels(DType::Float32), nibbles);
            return bind_matmul(call, binder, kernel, pool, packed);
          }};
}

TableRow quantized_weights_row(ThreadPool& pool, PackedWeights& packed) {
  return {{.name = "quantized_weights",
           .kind = Implementation::Kind::Product,
           .summary = "floats times quantised weights, which are expanded in the L1 cache",
           .accepts = has_quantized_weights,
           .is_preferred = has_large_weights,
           .lower = with_packed_weights<ir::MatMul>,
           .reads_in_place = gemm_reads_in_place},
          [&](const Call& call, const Binder& binder) {
            const GemmKernel kernel(portable_microkernels(DType::Float32));
            return bind_matmul(call, binder, kernel, pool, packed);
          }};
}

TableRow grouped_quantized_row(ThreadPool& pool, PackedWeights& packed) {
  return {{.name = "grouped_quantized",
           .kind = Implementation::Kind::GroupedProduct,
           .summary = "floats times quantised weights, with the rows sorted by group",
           .accepts = has_quantized_weights,
           .is_preferred = has_large_weights,
           .lower = with_packed_weights<ir::GroupedMatMul>,
           .reads_in_place = gemm_reads_in_place},
          [&](const Call& call, const Binder& binder) {
            const GemmKernel kernel(portable_microkernels(DType::Float32));
            return bind_grouped_matmul(call, binder, kernel, pool, packed);
          }};
}

}  // namespace onnxfuse::backend::cpu
