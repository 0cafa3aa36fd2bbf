// Where a value has its tokens, and how that follows from where its operands have theirs.
#pragma once

#include "ir/node.h"

namespace onnxfuse::compiler {

/// A coordinate that is an axis, or one of several that were merged into an axis.
struct Digit {
  int axis;
  ir::Dim stride = 1;  // Along that axis.

  bool operator==(const Digit& other) const {
    return axis == other.axis && known_equal(stride, other.stride);
  }
};

struct TokenAxes {
  std::optional<Digit> row;  // None if there is known to be only one.
  Digit position;

  bool operator==(const TokenAxes&) const = default;
};

/// Follows the tokens of a mask of these sizes through a program.
class TokenGrid {
 public:
  TokenGrid(ir::Dim rows, ir::Dim length) : rows_(rows), length_(length) {}

  ir::Dim rows() const { return rows_; }
  ir::Dim length() const { return length_; }

  TokenAxes on_axes(int row, int position) const;

  /// Each pair of whole axes that have the mask's sizes.
  std::vector<TokenAxes> candidates(const ir::Node& node) const;

  /// Those of the candidates whose sizes are no coincidence.
  std::vector<TokenAxes> axes_of(const ir::Node& node) const;

  /// Where the operand has its tokens, if each token of the node depends only on that same one.
  std::optional<TokenAxes> in_operand(const ir::Node& node, int operand,
                                      const TokenAxes& axes) const;

  std::optional<Digit> row_in_operand(const ir::Node& node, int operand, const Digit& row) const;

  /// The digit that takes `size` steps of `stride` elements through a dense tensor of this shape.
  static std::optional<Digit> digit_at(const ir::Dims& shape, ir::Dim stride, ir::Dim size);

  /// Whether the node is plainly the same in every row.
  bool is_same_in_all_rows(const ir::Node& node, const Digit& row) const;

 private:
  bool comes_from_an_input(const ir::Node& node, const TokenAxes& axes) const;

  ir::Dim rows_;
  ir::Dim length_;
};

/// Whether the node gives each element's own index along the axis.
bool is_coordinate(const ir::Node& node, int axis);

}  // namespace onnxfuse::compiler
