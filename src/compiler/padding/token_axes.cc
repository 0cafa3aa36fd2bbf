#include "compiler/padding/token_axes.h"

#include <map>

#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Dim;
using ir::Node;

/// Gives the axis of an operand that goes in step with an axis of the result.
class AxisFollower {
 public:
  AxisFollower(const Node& node, int operand, int axis)
      : node_(node), operand_(operand), axis_(axis) {}

  std::optional<int> operator()(const auto& /*primitive*/) const { return std::nullopt; }
  std::optional<int> operator()(const ir::Map& /*map*/) const { return axis_; }
  std::optional<int> operator()(const ir::Copy& /*copy*/) const { return axis_; }
  std::optional<int> operator()(const ir::Scan& /*scan*/) const { return same_if(axis_ != 1); }
  std::optional<int> operator()(const ir::Sort& /*sort*/) const { return same_if(axis_ == 0); }

  std::optional<int> operator()(const ir::Concat& concat) const {
    return same_if(axis_ != concat.axis);
  }

  std::optional<int> operator()(const ir::Reduce& reduce) const {
    return same_if(!reduce.axes.has(axis_));
  }

  std::optional<int> operator()(const ir::Pad& pad) const {
    return same_if(operand_ == 0 && known_equal(pad.before[axis_], 0) && keeps_size(axis_));
  }

  std::optional<int> operator()(const ir::View& view) const {
    const auto [source, step] = view.axes[axis_];
    const bool is_whole = source != ir::View::kBroadcast && known_equal(step, 1) &&
                          known_equal(view.starts[source], 0) && keeps_size(source) &&
                          std::ranges::count(view.axes, source, &ir::View::Axis::source) == 1;
    return is_whole ? std::optional(source) : std::nullopt;
  }

  std::optional<int> operator()(const ir::Gather& /*gather*/) const {
    if (operand_ > 0) return axis_;
    for (int source = 0; source < node_.operand(0).rank(); ++source) {
      if (keeps_size(source) && is_coordinate(node_.operand(1 + source), axis_)) return source;
    }
    return std::nullopt;
  }

  std::optional<int> operator()(const ir::MatMul& /*matmul*/) const {
    return same_if(axis_ != node_.rank() - 1 - operand_);
  }

  std::optional<int> operator()(const ir::GroupedMatMul& /*matmul*/) const {
    return same_if(operand_ != 1 && axis_ == 0);
  }

  std::optional<int> operator()(const ir::Conv& conv) const {
    if (operand_ != 0 || axis_ == node_.rank() - 1) return std::nullopt;
    return same_if(axis_ == 0 ||
                   (known_equal(node_.operand(1).shape[axis_], 1) && conv.strides[axis_ - 1] == 1 &&
                    known_equal(conv.before[axis_ - 1], 0) && keeps_size(axis_)));
  }

  std::optional<int> operator()(const ir::Attention& attention) const {
    constexpr int kQueries = 2;
    if (operand_ != 0) return std::nullopt;
    if (axis_ == (attention.has_heads_first ? kQueries : 1)) return kQueries;
    return same_if(axis_ == 0);
  }

 private:
  std::optional<int> same_if(bool holds) const {
    return holds ? std::optional(axis_) : std::nullopt;
  }

  bool keeps_size(int source) const {
    return known_equal(node_.operand(operand_).shape[source], node_.shape[axis_]);
  }

  const Node& node_;
  int operand_;
  int axis_;
};

std::optional<Digit> follow(const Node& node, int operand, const Digit& digit, Dim size) {
  if (node.is<ir::Reshape>()) {
    return TokenGrid::digit_at(node.operand(0).shape,
                               ir::dense_strides(node.shape)[digit.axis] * digit.stride, size);
  }
  const std::optional<int> axis =
      std::visit(AxisFollower(node, operand, digit.axis), node.primitive);
  return axis ? std::optional(Digit{*axis, digit.stride}) : std::nullopt;
}

}  // namespace

bool is_coordinate(const Node& node, int axis) {
  const auto* view = node.as<ir::View>();
  if (view == nullptr || !node.operand(0).is<ir::Iota>() || !known_equal(view->starts[0], 0))
    return false;
  return view->axes[axis].source == 0 && known_equal(view->axes[axis].step, 1) &&
         std::ranges::count(view->axes, 0, &ir::View::Axis::source) == 1;
}

std::optional<Digit> TokenGrid::digit_at(const ir::Dims& shape, Dim stride, Dim size) {
  const ir::Dims strides = ir::dense_strides(shape);
  for (int axis = 0; axis < onnxfuse::length(shape); ++axis) {
    const std::optional<Dim> within = known_quotient(stride, strides[axis]);
    if (within && known_quotient(shape[axis], *within * size)) return Digit{axis, *within};
  }
  return std::nullopt;
}

TokenAxes TokenGrid::on_axes(int row, int position) const {
  return {known_equal(rows_, 1) ? std::nullopt : std::optional(Digit{row}), {position}};
}

std::vector<TokenAxes> TokenGrid::candidates(const Node& node) const {
  std::vector<TokenAxes> found;
  for (int position = 0; position < node.rank(); ++position) {
    if (!known_equal(node.shape[position], length_)) continue;
    for (int row = 0; row < node.rank(); ++row) {
      if (row != position && known_equal(node.shape[row], rows_))
        intern(found, on_axes(row, position));
    }
  }
  return found;
}

std::vector<TokenAxes> TokenGrid::axes_of(const Node& node) const {
  std::vector<TokenAxes> found = candidates(node);
  if (length_.known() || known_equal(rows_, length_))
    std::erase_if(found, [&](const TokenAxes& axes) { return !comes_from_an_input(node, axes); });
  return found;
}

bool TokenGrid::comes_from_an_input(const Node& node, const TokenAxes& axes) const {
  std::map<const Node*, std::vector<TokenAxes>> seen;
  for (std::vector pending{std::pair(&node, axes)}; !pending.empty();) {
    const auto [at, own] = pending.back();
    pending.pop_back();
    if (at->is<ir::Input>() && own == on_axes(0, 1)) return true;
    if (contains(seen[at], own)) continue;
    seen[at].push_back(own);
    // These mix the tokens, but leave them where they were.
    if (at->is<ir::Conv, ir::Scan>() && contains(candidates(at->operand(0)), own))
      pending.emplace_back(at->operands[0], own);
    for (int i = 0; i < onnxfuse::length(at->operands); ++i) {
      if (const auto inner = in_operand(*at, i, own)) pending.emplace_back(at->operands[i], *inner);
    }
  }
  return false;
}

std::optional<TokenAxes> TokenGrid::in_operand(const Node& node, int operand,
                                               const TokenAxes& axes) const {
  const std::optional<Digit> position = follow(node, operand, axes.position, length_);
  const std::optional<Digit> row =
      axes.row ? follow(node, operand, *axes.row, rows_) : std::nullopt;
  if (!position || (axes.row && !row)) return std::nullopt;
  return TokenAxes{row, *position};
}

std::optional<Digit> TokenGrid::row_in_operand(const Node& node, int operand,
                                               const Digit& row) const {
  return follow(node, operand, row, rows_);
}

bool TokenGrid::is_same_in_all_rows(const Node& node, const Digit& row) const {
  if (is_broadcast(node, row.axis)) return true;
  const std::optional<Digit> inner =
      node.is<ir::View, ir::Reshape>() ? follow(node, 0, row, rows_) : std::nullopt;
  return inner && is_same_in_all_rows(node.operand(0), *inner);
}

}  // namespace onnxfuse::compiler
