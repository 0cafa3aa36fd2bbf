// Which tokens of each value the outputs depend on, found from the outputs back. Padding stops
// mattering where it is masked off, and matters again before any step that mixes positions.
#pragma once

#include <map>

#include "compiler/padding/token_axes.h"
#include "compiler/plan/padding.h"

namespace onnxfuse::compiler {

struct Demands {
  /// For each node. It has to be right only where all of these axes have a computed token. With
  /// one pair it is packed; with none, all of it is needed; and two are the queries and the keys of
  /// a term of attention's scores.
  std::vector<std::vector<TokenAxes>> axes;

  RowEnds ends;

  /// For an origin, why the padding of its operands is needed.
  std::map<int, std::string_view> obstacles;

  const TokenAxes* packed_axes(const ir::Node& node) const {
    return axes[node.id].size() == 1 ? &axes[node.id].front() : nullptr;
  }
};

Demands find_demands(const ir::Program& program, const TokenGrid& grid, const Padding& padding);

/// Where the operand of a packed node is packed too, its axes.
std::optional<TokenAxes> packed_operand(const TokenGrid& grid, const ir::Node& node, int operand,
                                        const TokenAxes& axes);

/// Whether the node is a product with the rows among its batch, so that a factor which all rows
/// share is repeated for each.
bool has_matrices_by_row(const ir::Node& node, const TokenAxes& axes);

}  // namespace onnxfuse::compiler
