#include "backend/quantized_weights.h"

#include <cmath>

#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend {
namespace {

using ir::Dim;
using ir::Dims;
using ir::Op;
using ir::Value;

// Zero unless the values plainly fit in a field of a word.
int bits_of_codes(const ir::Node& codes) {
  if (codes.type == DType::Int8) return 8;
  const auto mask = codes.is(Op::And) ? uniform_value(codes.operand(1)) : std::nullopt;
  for (const int bits : {2, 4, 8}) {
    if (mask && known_equal(*mask, (1 << bits) - 1)) return bits;
  }
  return codes.type == DType::UInt8 ? 8 : 0;
}

// Whether each of them, plus `lift`, is known to be an integer from 0 to 255.
bool holds_bytes(const ir::Node& floats, double lift) {
  const ir::Node& base = compiler::base_of(floats);
  const auto is_byte = [&](double x) {
    return x == std::round(x) && x + lift >= 0 && x + lift <= 255;
  };
  if (const std::optional<double> added =
          base.is(Op::Add) ? uniform_real(base.operand(1)) : std::nullopt)
    return *added == std::round(*added) && holds_bytes(base.operand(0), lift + *added);
  if (base.is(Op::Cast))
    return bits_of_codes(compiler::base_of(base.operand(0))) != 0 &&
           lift == (base.operand(0).type == DType::Int8 ? 128 : 0);
  if (const auto* literal = base.as<ir::Literal>()) {
    return std::ranges::all_of(
        literal->elements, [&](ir::Scalar x) { return is_byte(ir::real_from_bits(x.concrete())); });
  }
  const auto* constant = base.as<ir::Constant>();
  if (constant == nullptr) return false;
  const Tensor values = constant->weight->tensor();
  return std::ranges::all_of(values.values<const float>(), is_byte);
}

// What a lookup in sixteen literal floats can give.
decltype(ir::Coding::levels) levels_of(const ir::Node& lookup) {
  std::array<int32_t, 16> levels{};
  const auto* table = lookup.is<ir::Gather>() ? lookup.operand(0).as<ir::Literal>() : nullptr;
  if (table == nullptr || lookup.operands.size() != 2 || table->elements.size() != levels.size())
    return std::nullopt;
  std::ranges::transform(table->elements, levels.begin(), [](ir::Scalar level) {
    return std::bit_cast<int32_t>(static_cast<float>(ir::real_from_bits(level.concrete())));
  });
  return levels;
}

// Every product's weights with their depth last, and before any rounding to a lower precision.
Value weights_of(Value call) {
  Value weights = call.operand(1);
  if (compiler::base_of(weights.node()).is(Op::Cast) &&
      compiler::base_of(weights.node()).operand(0).type == DType::Float32)
    weights = operand_in_view(weights, 0);
  return call.node().is<ir::MatMul>() ? transpose(weights, {1, 0}) : weights;
}

// A model may take the first field of every byte, then the second, and so on, with its rows
// reordered to match. These are the rows as they were, which suit the bytes as they are.
std::optional<Value> before_sorting_by_field(Value rows, Dim fields) {
  // The rows may since have been rounded to a lower precision.
  Value x = compiler::base_of(rows.node()).is(Op::Cast) ? operand_in_view(rows, 0) : rows;
  while (x.node().is<ir::Reshape, ir::Copy>() || compiler::keeps_order(x.node())) x = x.operand(0);
  const int last = x.rank() - 1;
  if (last < 1 || as_transpose(x.node()) != concatenated(integers(0, last - 1), {last, last - 1}) ||
      !known_equal(x.size(-2), fields) || !known_equal(fields * x.size(-1), rows.size(-1)))
    return std::nullopt;
  return cast(reshape(x.operand(0), rows.shape()), rows.type());
}

Dims leading_sizes(const QuantizedWeights& weights) {
  return ir::sizes_of(weights.codes.shape(), 0, weights.leading);
}

}  // namespace

std::optional<QuantizedWeights> as_quantized_weights(Value call) {
  if ((call.node().is<ir::MatMul>() && call.rank() != 2) ||
      compute_type(call.type()) != DType::Float32 || !call.operand(1).node().is_constant)
    return std::nullopt;
  const Value weights = weights_of(call);
  const std::optional<std::vector<int>> order = as_transpose(weights.node());
  Value x = order || weights.node().is<ir::Reshape>() ? weights.operand(0) : weights;
  if (x.node().is(Op::Promote)) x = x.operand(0);
  if (!x.node().is(Op::Mul) || x.type() != DType::Float32) return std::nullopt;
  const bool has_zero = x.operand(0).node().is(Op::Sub);
  const Value converted = has_zero ? x.operand(0).operand(0) : x.operand(0);
  const auto levels = has_zero ? std::nullopt : levels_of(converted.node());
  const int bits = levels                          ? 4
                   : converted.node().is(Op::Cast) ? bits_of_codes(converted.node().operand(0))
                                                   : 0;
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
  const Value codes = converted.operand(levels ? 1 : 0);
  const Value zero = has_zero ? x.operand(0).operand(1) : full_like(x, 0);
  const int lift = codes.type() == DType::Int8 ? 128 : 0;
  QuantizedWeights found{unsorted.value_or(call.operand(0)),
                         arranged(cast(codes, DType::Int32) + lift),
                         arranged(zero + lift),
                         arranged(x.operand(1)),
                         bits,
                         leading,
                         integers(0, x.rank()),
                         arranged(x).shape()};
  found.levels = levels;
  const auto inner = std::ranges::stable_partition(found.order, [&](int axis) {
    return axis < leading || !is_broadcast(found.scale.node(), axis) ||
           !is_broadcast(found.zero.node(), axis);
  });
  for (const int axis : inner) found.block *= std::exchange(found.outer[axis], 1);
  return found;
}

bool has_large_weights(Value call) {
  constexpr double kLeastElements = 4096;
  return ir::estimate(call.operand(1).shape()) >= kLeastElements;
}

ir::Coding QuantizedWeights::coding() const {
  const double common = uniform_real(zero.node()).value_or(-1);
  const bool is_a_code = common >= 0 && common < 1 << bits && common == std::round(common);
  return {bits, block.concrete(), is_a_code ? static_cast<int>(common) : ir::Coding::kOwnZeros,
          levels};
}

bool QuantizedWeights::has_whole_zeros() const { return holds_bytes(zero.node(), 0); }

Value QuantizedWeights::rows_by_block() const {
  const Value split = split_axis(rows, leading, ir::sizes_of(codes.shape(), leading, codes.rank()));
  return reshape(transpose(split, order), rows.shape());
}

Value QuantizedWeights::codes_by_block() const {
  return reshape(transpose(codes, order),
                 concatenated(leading_sizes(*this), {rows.size(-1) / block, block}));
}

Value QuantizedWeights::for_each_block(Value parameter) const {
  return reshape(crop(parameter, Dims(outer.size()), outer),
                 concatenated(leading_sizes(*this), {rows.size(-1) / block}));
}

}  // namespace onnxfuse::backend
