#include "compiler/fusion/scalarize.h"

#include <ranges>

#include "core/element.h"
#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Op;
using Kind = Instruction::Kind;

int cast(KernelWriter& writer, int value, DType from, DType to) {
  if (to == DType::Bool) {
    const int is_zero = writer.map(Op::Equal, value, writer.constant(from, 0));
    return writer.map(Op::Xor, is_zero, writer.constant(to, 1));
  }
  const int converted = writer.convert(value, compute_type(to));
  if (is_float(to) || !is_float(from) || compute_type(to) == to) {
    return writer.narrow(converted, to);
  }
  const int raised = writer.map(Op::Max, converted, writer.constant(to, lowest_integer(to)));
  return writer.map(Op::Min, raised, writer.constant(to, highest_integer(to)));
}

bool may_overflow(Op op) {
  return contains(
      std::array{Op::Neg, Op::Abs, Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Pow, Op::ShiftLeft}, op);
}

// Whether an unrounded operand could change the result by more than a rounding error.
bool needs_rounded_operands(const Node& node) {
  if (const auto* reduce = node.as<ir::Reduce>()) {
    return reduce->reducer != ir::Reducer::Sum && reduce->reducer != ir::Reducer::Product;
  }
  const auto* map = node.as<ir::Map>();
  return map != nullptr &&
         (is_comparison(map->op) ||
          contains(std::array{Op::Max, Op::Min, Op::Cast, Op::Floor, Op::Ceil, Op::Round, Op::Rem},
                   map->op));
}

bool only_moves_elements(const Node& node) {
  return node.is<ir::View, ir::Reshape, ir::Concat, ir::Pad, ir::Gather, ir::Copy>();
}

}  // namespace

int scalarize_map(KernelWriter& writer, const Node& node, std::array<int, 3> operands,
                  int condition) {
  const Op op = node.as<ir::Map>()->op;
  if (op == Op::Promote) return operands[0];
  if (op == Op::Cast) return cast(writer, operands[0], node.operand(0).type, node.type);
  if (is_check(op)) operands[2] = condition;
  const int result =
      writer.emit({.kind = Kind::Map,
                   .type = compute_type(node.type),
                   .operands = operands,
                   .op = op,
                   .is_approximate = is_half(node.type) || node.as<ir::Map>()->is_approximate,
                   .origin = is_check(op) ? node.origin : kNone});
  return !is_float(node.type) && may_overflow(op) ? writer.narrow(result, node.type) : result;
}

int scalarize_reduce(KernelWriter& writer, const Node& node, int operand) {
  const ir::Reducer reducer = node.as<ir::Reduce>()->reducer;
  const int result = writer.emit({.kind = Kind::Reduce,
                                  .type = compute_type(node.type),
                                  .operands = {operand, kNone, kNone},
                                  .reducer = reducer,
                                  .value = ir::identity_of(reducer, node.operand(0).type)});
  const bool wraps = !is_float(node.type) && may_overflow(combiner(reducer));
  return wraps ? writer.narrow(result, node.type) : result;
}

std::vector<bool> find_rounded(const ir::Program& program, std::vector<bool> is_stored) {
  std::vector<bool> is_rounded = std::move(is_stored);
  const std::vector<const Node*> nodes = program.live_nodes();
  for (const Node* node : nodes | std::views::reverse) {
    if (needs_rounded_operands(*node) || (is_rounded[node->id] && only_moves_elements(*node))) {
      for (const Node* operand : node->operands) is_rounded[operand->id] = true;
    }
    // These give one of their operands, which is rounded already.
    const bool is_exact = only_moves_elements(*node) || needs_rounded_operands(*node);
    if (!is_half(node->type) || is_exact) is_rounded[node->id] = false;
  }
  return is_rounded;
}

}  // namespace onnxfuse::compiler
