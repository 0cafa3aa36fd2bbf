#include "compiler/attention/matrices.h"

#include <cmath>

#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {

using ir::Value;

ir::Dims batch_of(Value x) { return ir::sizes_of(x.shape(), 0, x.rank() - 2); }

Value with_batch(Value x, const ir::Dims& batch) {
  return reshape(x, concatenated(batch, {x.size(-2), x.size(-1)}));
}

bool regroups_rows(Value x) {
  if (!x.node().is<ir::View, ir::Reshape>()) return false;
  const Value source = x.operand(0);
  return std::min(x.rank(), source.rank()) >= 2 && known_equal(x.size(), source.size()) &&
         known_equal(x.size(-1), source.size(-1)) && is_same(reshape(source, x.shape()), x);
}

bool regroups_batch(Value x) {
  return regroups_rows(x) && known_equal(x.size(-2), x.operand(0).size(-2));
}

// Looks under a regrouping, where a transposition may wait to cancel this one.
Value transposed_matrices(Value x) {
  if (x.node().is<ir::Reshape>() && regroups_batch(x)) {
    return with_batch(transposed_matrices(x.operand(0)), batch_of(x));
  }
  return move_axis(x, x.rank() - 1, x.rank() - 2);
}

Value distinct_heads(Value x) {
  if (is_broadcast(x.node(), 1)) return slice(x, 1, 0, 1);
  if (!x.node().is<ir::Reshape>() || !regroups_batch(x)) return x;
  const Value grouped = x.operand(0);
  const bool repeats = grouped.rank() == 5 && known_equal(grouped.size(0), x.size(0)) &&
                       is_broadcast(grouped.node(), 2);
  return repeats ? pick(grouped, 2, 0) : x;
}

Value unwidened(Value x) {
  const ir::Node& base = base_of(x.node());
  const bool is_conversion = base.is(ir::Op::Cast) || base.is(ir::Op::Promote);
  const bool widens = is_conversion && base.type == DType::Float32 && is_half(base.operand(0).type);
  return widens ? operand_in_view(x, 0) : x;
}

std::optional<Scaled> as_scaled(Value x) {
  const ir::Node& node = x.node();
  if (!node.is(ir::Op::Mul) && !node.is(ir::Op::Div)) return std::nullopt;
  for (const int side : {1, 0}) {
    const double number = uniform_real(node.operand(side)).value_or(0);
    // A few such factors together are still a normal float32.
    const bool is_moderate = number > 0x1p-20 && number < 0x1p20;
    if (is_moderate && (side == 1 || node.is(ir::Op::Mul)))
      return Scaled{x.operand(1 - side), node.is(ir::Op::Mul) ? number : 1 / number};
  }
  return std::nullopt;
}

Scaled unscaled(Value x) {
  if (!x.node().is<ir::View, ir::Reshape>()) return as_scaled(x).value_or(Scaled{x, 1});
  const auto [value, factor] = unscaled(x.operand(0));
  return {x.with_operands({value}), factor};
}

}  // namespace onnxfuse::compiler
