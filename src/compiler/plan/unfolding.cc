#include "compiler/plan/unfolding.h"

#include <map>

#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;
using ir::View;

/// The elements of a node, as they have been got back.
struct Known {
  const Node* node;
  Value value;
};

std::optional<Known> undo_pad(const ir::Pad& pad, const Node& inner, Value padded) {
  for (int axis = 0; axis < inner.rank(); ++axis) {
    if (pad.before[axis] < 0 || pad.before[axis] + inner.shape[axis] > padded.size(axis))
      return std::nullopt;
  }
  return Known{&inner, crop(padded, pad.before, inner.shape)};
}

// For a view that takes each element once, but for broadcasts whose elements have bits apart.
std::optional<Known> undo_view(const View& view, const Node& base, Value viewed) {
  std::vector<int> order = integers(0, viewed.rank());
  const auto is_broadcast = [&](int axis) { return view.axes[axis].source == View::kBroadcast; };
  std::vector<int> broadcasts = order;
  std::erase_if(broadcasts, std::not_fn(is_broadcast));
  if (kIntegers.has(viewed.type()) && !broadcasts.empty())
    viewed = cast(sum(cast(viewed, DType::Int32), broadcasts), viewed.type());
  if (!known_equal(viewed.size(), product(base.shape))) return std::nullopt;
  std::ranges::stable_sort(order, {}, [&](int axis) {
    return std::pair(view.axes[axis].source, -view.axes[axis].step.estimate());
  });
  return Known{&base, reshape(transpose(viewed, order), base.shape)};
}

// Of what `join_fields` makes. The fields are one view, with an axis more than each has.
std::optional<Known> undo_join(const Node& words, Value joined) {
  std::vector<const Node*> fields;
  const Node* rest = &words;
  std::optional<ir::Scalar> bits;
  for (; rest->is(Op::Or) && rest->operand(1).is(Op::ShiftLeft); rest = rest->operands[0]) {
    fields.push_back(rest->operand(1).operands[0]);
    bits = uniform_value(rest->operand(1).operand(1));
  }
  if (!bits || !bits->is_static() || *bits < 1 || *bits > 32 || !rest->is<View>() ||
      !fields.back()->is<View>() || fields.back()->operands != rest->operands)
    return std::nullopt;
  View view = *rest->as<View>();
  const ir::Dims& next = fields.back()->as<View>()->starts;
  const auto moved = std::ranges::mismatch(view.starts, next, [](ir::Dim a, ir::Dim b) {
                       return known_equal(a, b);
                     }).in1;
  if (moved == view.starts.end()) return std::nullopt;
  const auto axis = static_cast<int>(moved - view.starts.begin());
  view.axes.push_back({axis, next[axis] - *moved});

  const int64_t width = *bits->known();
  const Value shifts = cast(joined.builder().iota(length(fields) + 1) * width, joined.type());
  const Value each = map(Op::ShiftRight, {unsqueeze(joined, {joined.rank()}), shifts});
  return undo_view(view, rest->operand(0), each & ((int64_t{1} << width) - 1));
}

class Unfolder {
 public:
  explicit Unfolder(const Node& source) : source_(source) {}

  std::optional<ir::Program> run(const Node& folded, const WeightPtr& value) && {
    std::optional<Known> known = Known{&folded, builder_.constant(value)};
    while (known && known->node != &source_) known = undo(*known->node, known->value);
    if (!known) return std::nullopt;
    return builder_.finish({known->value});
  }

 private:
  bool reads_source(const Node* node) {
    if (const auto found = reads_source_.find(node); found != reads_source_.end())
      return found->second;
    return reads_source_[node] =
               node == &source_ ||
               std::ranges::any_of(node->operands, std::bind_front(&Unfolder::reads_source, this));
  }

  Value copy(const Node* node) {
    return builder_.clone(*node,
                          map_to_vector(node->operands, std::bind_front(&Unfolder::copy, this)));
  }

  std::optional<Known> undo_map(const Node& node, Value y) {
    const Node& x = node.operand(0);
    if (node.is(Op::Or)) return undo_join(node, y);
    if (node.is(Op::Cast)) return Known{&x, cast(y, x.type)};
    if (node.is(Op::Bitcast)) return Known{&x, bitcast(y, x.type)};
    if (node.operands.size() != 2 || reads_source(node.operands[1])) return std::nullopt;
    if (node.is(Op::And)) return Known{&x, y};
    if (node.is(Op::Add)) return Known{&x, y - copy(node.operands[1])};
    if (node.is(Op::Sub)) return Known{&x, y + copy(node.operands[1])};
    if (node.is(Op::ShiftRight)) return Known{&x, map(Op::ShiftLeft, {y, copy(node.operands[1])})};
    return std::nullopt;
  }

  // One step nearer to the source.
  std::optional<Known> undo(const Node& node, Value y) {
    if (!reads_source(&node)) return std::nullopt;
    const Node& x = node.operand(0);
    if (!kNumbers.has(node.type) || !kNumbers.has(x.type)) return std::nullopt;
    if (node.is<ir::Map>()) return undo_map(node, y);
    if (node.is<ir::Reshape, ir::Copy>()) return Known{&x, reshape(y, x.shape)};
    if (const auto* view = node.as<View>()) return undo_view(*view, x, y);
    if (const auto* pad = node.as<ir::Pad>()) return undo_pad(*pad, x, y);
    const auto* concat = node.as<ir::Concat>();
    if (concat == nullptr) return std::nullopt;
    ir::Dim start = 0;
    auto piece = node.operands.begin();
    for (; !reads_source(*piece); ++piece) start += (*piece)->shape[concat->axis];
    return Known{*piece, slice(y, concat->axis, start, (*piece)->shape[concat->axis])};
  }

  const Node& source_;
  ir::Builder builder_;
  std::map<const Node*, bool> reads_source_;
};

}  // namespace

std::optional<ir::Program> unfolding(const Node& folded, const WeightPtr& value,
                                     const Node& source) {
  return Unfolder(source).run(folded, value);
}

}  // namespace onnxfuse::compiler
