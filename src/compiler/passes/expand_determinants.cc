#include <algorithm>

#include "compiler/passes/passes.h"
#include "ir/indexing.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Value;
using ir::Values;

// Many small matrices lie side by side, so that vectors run across them.
bool are_many(const ir::Node& matrices) {
  return matrices.shape[0].estimate() > matrices.shape[1].estimate();
}

bool are_many_and_tiny(const ir::Node& matrices) {
  constexpr int64_t kShortestRow = 8;  // That fills a kernel's vectors.
  return are_many(matrices) && matrices.shape[1].estimate() < kShortestRow;
}

/// Takes `steps` steps of Gaussian elimination, each of which moves the row with the largest pivot
/// out of play. Gives the matrices that are left, and `product` times the signed pivots.
Values eliminate(Value matrices, int down, Value product, ir::Dim steps) {
  const int across = down + 1;
  const Value row = along_axis(matrices.builder().iota(matrices.size(down)), down, 3);
  ir::Dims one_row = matrices.shape();
  one_row[down] = 1;
  const auto body = [&](Value step, const Values& states) {
    const auto line = [&](Value rows, int axis) {
      return unsqueeze(take(rows, step, axis), {axis});
    };
    const Value best =
        reduce(ir::Reducer::ArgMax, where(row >= step, abs(line(states[0], across)), -1), {down});
    const Value leading = compact(take_along(states[0], broadcast_to(best, one_row), down));
    const Value pivot = line(leading, across);
    const Value swapped = where(compact(equal(row, best)), line(states[0], down), states[0]);
    const Value factors = compact(where(equal(pivot, 0), 0, line(swapped, across) / pivot));
    return Values{swapped - factors * leading, states[1] * where(equal(best, step), pivot, -pivot)};
  };
  const Values results = loop(matrices.builder(), steps, {matrices, product}, body);
  const ir::Dim left = matrices.size(down) - steps;
  return {slice(slice(results[0], down, steps, left), across, steps, left), results[1]};
}

Value determinants_by_loops(Value matrices) {
  const int down = are_many(matrices.node()) ? 0 : 1;
  const Value ones = full(matrices.builder(), matrices.type(), {matrices.size(0)}, 1);
  Values states = {down == 0 ? move_axis(matrices, 0, 2) : matrices,
                   unsqueeze(ones, {down, down + 1})};
  // A loop's shapes are fixed, so several loops let the matrices shrink, which halves the work.
  for (int loops = 4; loops > 0; --loops) {
    const ir::Dim steps = states[0].size(down) / loops;
    if (steps > 0) states = eliminate(states[0], down, states[1], steps);
  }
  return reshape(states[1], {matrices.size(0)});
}

}  // namespace

void expand_determinants(ir::Program& program, Context& context) {
  const auto is_due = [&](const ir::Node* node) {
    return node->is<ir::Determinant>() &&
           (!context.target.takes_determinants || are_many_and_tiny(node->operand(0)));
  };
  if (std::ranges::none_of(program.live_nodes(), is_due)) return;
  program = rewrite(program, [&](ir::Builder&, const ir::Node& node, const Values& operands) {
    return is_due(&node) ? std::optional(determinants_by_loops(operands[0])) : std::nullopt;
  });
}

}  // namespace onnxfuse::compiler
