#include "compiler/padding/demand.h"
#include "compiler/padding/packer.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/indexing.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Value;
using ir::Values;

/// Makes each node packed or whole, as its demand says, and converts between the two.
class PaddingSkipper {
 public:
  PaddingSkipper(ir::Builder& builder, const Padding& padding, const TokenGrid& grid,
                 const Demands& demands)
      : packer_(builder, padding), grid_(grid), demands_(demands) {}

  Value remake(ir::Builder& builder, const Node& node, Values operands) {
    const TokenAxes* axes = demands_.packed_axes(node);
    for (int i = 0; i < length(operands); ++i) {
      operands[i] = axes != nullptr ? for_packed(node, i, *axes, operands[i])
                                    : whole(node.operand(i), operands[i]);
    }
    if (axes == nullptr) return builder.clone(node, operands);
    if (const auto* attention = node.as<ir::Attention>()) {
      Programs programs;
      for (int index = ir::Attention::kArrays; const auto role : attention->programs)
        programs.emplace(role, operands[index++]);
      return packer_.attention(*attention, operands, programs);
    }
    const ir::Dims shape = packer_.packed_shape(node.shape, *axes);
    if (const auto inner = node.is<ir::Gather>() ? packed_table(node, *axes) : std::nullopt) {
      // Its coordinates now count packed tokens.
      operands[1 + inner->position.axis] = coordinate(builder, shape, axes->position.axis);
      if (axes->row) operands[1 + inner->row->axis] = coordinate(builder, shape, axes->row->axis);
    }
    return builder.add(node.primitive, node.type, shape, operands);
  }

 private:
  Value whole(const Node& node, Value made) const {
    const TokenAxes* axes = demands_.packed_axes(node);
    return axes != nullptr ? packer_.unpack(made, node.shape, *axes) : made;
  }

  // A gather reads a whole table as it is.
  std::optional<TokenAxes> packed_table(const Node& gather, const TokenAxes& axes) const {
    if (demands_.packed_axes(gather.operand(0)) == nullptr) return std::nullopt;
    return grid_.in_operand(gather, 0, axes);
  }

  Value for_packed(const Node& node, int index, const TokenAxes& axes, Value made) const {
    const Node& operand = node.operand(index);
    const bool is_table = node.is<ir::Gather>() && index == 0;
    if (const auto inner =
            is_table ? packed_table(node, axes) : packed_operand(grid_, node, index, axes))
      return demands_.packed_axes(operand) != nullptr ? made : packer_.pack(made, *inner);
    const Value all = whole(operand, made);
    return has_matrices_by_row(node, axes) ? packer_.first_row(all, *axes.row) : all;
  }

  Packer packer_;
  const TokenGrid& grid_;
  const Demands& demands_;
};

}  // namespace

void skip_padding(ir::Program& program, Context& context) {
  const Padding* padding = context.padding;
  if (padding == nullptr || known_equal(padding->length, 1)) return;
  const TokenGrid grid(padding->rows, padding->length);
  const Demands demands = find_demands(program, grid, *padding);
  context.unpacked = demands.obstacles;
  const auto is_packed_call = [&](const Node& node) {
    return is_call(node) && demands.packed_axes(node) != nullptr;
  };
  if (std::ranges::none_of(program.nodes, is_packed_call)) return;

  context.packed = demands.ends;
  std::optional<PaddingSkipper> skipper;
  program = rewrite(program, [&](ir::Builder& builder, const Node& node, const Values& operands) {
    if (!skipper) skipper.emplace(builder, *padding, grid, demands);
    return skipper->remake(builder, node, operands);
  });
}

}  // namespace onnxfuse::compiler
