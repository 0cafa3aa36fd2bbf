#include "compiler/fusion/kernel_builder.h"

#include <set>

#include "compiler/fusion/scalarize.h"
#include "compiler/plan/regions.h"
#include "core/fail.h"
#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Op;

/// Which element of a tensor is wanted, as a function of the kernel's position.
struct Position {
  std::vector<Affine> axes;
  std::optional<Affine> flat;  // In row-major order, where that is known directly.
  int condition = kNone;       // Outside of it the position may be out of range, and is not used.
};

// The steps by which an int64 literal grows along its axes, if it does so evenly.
std::optional<Dims> even_steps(const Node& literal) {
  const std::vector<ir::Scalar>& elements = literal.as<ir::Literal>()->elements;
  const auto is_modest = [](Dim x) { return x.is_static() && x > INT32_MIN && x < INT32_MAX; };
  if (literal.type != DType::Int64 || elements.empty() || !std::ranges::all_of(elements, is_modest))
    return std::nullopt;
  const Dims strides = ir::dense_strides(literal.shape);
  Dims steps(literal.rank());
  for (int axis = 0; axis < literal.rank(); ++axis) {
    if (literal.shape[axis] > 1) steps[axis] = elements[strides[axis].concrete()] - elements[0];
  }
  for (int i = 0; i < length(elements); ++i) {
    Dim expected = elements[0];
    for (int axis = 0; axis < literal.rank(); ++axis) {
      expected += i / strides[axis] % literal.shape[axis] * steps[axis];
    }
    if (elements[i] != expected) return std::nullopt;
  }
  return steps;
}

/// A kernel's axes, and the tensor from whose axes they were split.
struct Nest {
  Dims shape;
  std::vector<Kernel::Axis> axes;
  std::vector<int> parents;  // For each axis, one of `shape`.

  void split(const AxisSplit& how) {
    axes[how.axis].extent = how.inner;
    axes.insert(axes.begin() + how.axis, {how.outer, axes[how.axis].is_reduced});
    parents.insert(parents.begin() + how.axis, int{parents[how.axis]});
  }
};

/// Turns tensors into scalar code, by asking each for the element that its consumer wants.
class KernelBuilder {
 public:
  KernelBuilder(const Nest& nest, const KernelSources& sources, bool keeps_axes = false)
      : nest_(nest), writer_(nest.axes, keeps_axes), sources_(sources) {}

  std::optional<BuiltKernel> build(std::span<const Member> members) && {
    for (const auto& [node, is_kept, destination] : members) {
      const Position position = !is_kept && known_equal(node->shape, nest_.shape)
                                    ? own_position()
                                    : unflatten(writer_.position(!is_kept), node->shape);
      const int value = members_[node] = compute(*node, position);
      if (!destination) continue;
      const Affine address = address_in(*destination, position);
      if (address.extra != kNone) return std::nullopt;
      writer_.store(destination->buffer, destination->type, address, value);
    }
    return finish();
  }

  BuiltKernel build_program(const Node& node) && {
    const int value = element(node, own_position());
    writer_.store(Access::kAccumulator, node.type, writer_.position(true), value);
    return finish();
  }

 private:
  BuiltKernel finish() {
    origins_.erase(Node::kNoOrigin);
    return {std::move(writer_).finish(), {origins_.begin(), origins_.end()}};
  }

  Affine combine(Affine sum, std::span<const Affine> indices, std::span<const Dim> scales) {
    for (size_t i = 0; i < indices.size(); ++i) sum = writer_.add(sum, indices[i], scales[i]);
    return sum;
  }

  Affine flatten(const Position& at, const Dims& shape) {
    return at.flat ? *at.flat : combine(writer_.fixed(0), at.axes, ir::dense_strides(shape));
  }

  // Affine by construction. Dividing the flat position is so only where that can be proved.
  Position own_position() const {
    Position position{std::vector(nest_.shape.size(), writer_.fixed(0)), writer_.position(true)};
    Dims strides(nest_.shape.size(), 1);
    for (int axis = length(nest_.axes) - 1; axis >= 0; --axis) {
      Dim& stride = strides[nest_.parents[axis]];
      if (known_equal(nest_.axes[axis].extent, 1)) continue;
      position.axes[nest_.parents[axis]].strides[axis] = stride;
      stride *= nest_.axes[axis].extent;
    }
    return position;
  }

  Position unflatten(Affine flat, const Dims& shape) {
    Position position{std::vector(shape.size(), writer_.fixed(0)), flat};
    const auto is_trivial = [](Dim size) { return known_equal(size, 1); };
    const int outermost =
        static_cast<int>(std::ranges::find_if_not(shape, is_trivial) - shape.begin());
    for (int axis = length(shape) - 1; axis > outermost; --axis) {
      std::tie(flat, position.axes[axis]) = writer_.divide(flat, shape[axis]);
    }
    if (outermost < length(shape)) position.axes[outermost] = flat;
    return position;
  }

  Affine address_in(const Region& region, const Position& at) {
    const Affine start = writer_.fixed(region.offset);
    if (at.flat && region.is_dense()) return writer_.add(start, *at.flat);
    return combine(start, at.axes, region.strides);
  }

  int load(const Region& region, const Position& at) {
    return writer_.load(region.buffer, region.type, address_in(region, at), at.condition);
  }

  // The position in the operand of a view or a reshape.
  Position look_through(const Node& node, const Position& at) {
    const Dims& from = node.operand(0).shape;
    Position inner{std::vector(from.size(), writer_.fixed(0)), std::nullopt, at.condition};
    if (const auto* view = node.as<ir::View>()) {
      for (size_t axis = 0; axis < from.size(); ++axis)
        inner.axes[axis].offset = view->starts[axis];
      for (int axis = 0; axis < node.rank(); ++axis) {
        const auto [source, step] = view->axes[axis];
        if (source != ir::View::kBroadcast) {
          inner.axes[source] = writer_.add(inner.axes[source], at.axes[axis], step);
        }
      }
      return inner;
    }
    inner.flat = flatten(at, node.shape);
    for (const ir::Regrouping run : ir::regroupings(from, node.shape)) {
      const Position outer{{at.axes.begin() + run.to_begin, at.axes.begin() + run.to_end}};
      const Affine flat = flatten(outer, ir::sizes_of(node.shape, run.to_begin, run.to_end));
      const Position part = unflatten(flat, ir::sizes_of(from, run.from_begin, run.from_end));
      std::ranges::copy(part.axes, inner.axes.begin() + run.from_begin);
    }
    return inner;
  }

  int element(const Node& node, const Position& at) {
    if (const auto member = members_.find(&node); member != members_.end()) return member->second;
    std::vector<int64_t> key{node.id, at.condition};
    for (const Affine& index : at.axes) index.append_key(key);
    if (const auto known = elements_.find(key); known != elements_.end()) return known->second;
    const auto region = node.is<ir::Literal>() ? std::nullopt : sources_.locate(node);
    return elements_[key] = region ? load(*region, at) : compute(node, at);
  }

  int compute(const Node& node, const Position& at) {
    if (!base_of(node).is<ir::Literal>()) origins_.insert(node.origin);
    const int value = std::visit(
        [&](const auto& primitive) { return compute(primitive, node, at); }, node.primitive);
    const bool is_rounded = !sources_.is_rounded.empty() && sources_.is_rounded[node.id];
    return is_rounded ? writer_.narrow(value, node.type) : value;
  }

  // An element of an index tensor, kept affine where it is so, that loads may stay contiguous.
  Affine index(const Node& node, const Position& at) {
    if (const auto value = uniform_value(node)) return writer_.fixed(*value);
    if (node.is<ir::Iota>()) return at.axes[0];
    if (const auto steps = node.is<ir::Literal>() ? even_steps(node) : std::nullopt) {
      return combine(writer_.fixed(node.as<ir::Literal>()->elements[0]), at.axes, *steps);
    }
    if (!node.is<ir::Literal>() && !members_.contains(&node) && !sources_.locate(node)) {
      if (node.is<ir::View, ir::Reshape>()) return index(node.operand(0), look_through(node, at));
      if (node.is(Op::Add) || node.is(Op::Sub)) {
        const Affine left = index(node.operand(0), at);
        return writer_.add(left, index(node.operand(1), at), node.is(Op::Add) ? 1 : -1);
      }
      if (const auto scale = node.is(Op::Mul) ? uniform_value(node.operand(1)) : std::nullopt) {
        return writer_.add(writer_.fixed(0), index(node.operand(0), at), *scale);
      }
    }
    return writer_.computed(element(node, at));
  }

  // Of an index into an axis of `size`, wherever it is used. Most taps of a window miss the
  // padding.
  std::pair<Dim, Dim> bounds_of(const Affine& index, Dim size) const {
    const auto is_rising = [](Dim stride) { return stride.lowest() >= 0; };
    if (index.extra != kNone || !std::ranges::all_of(index.strides, is_rising))
      return {0, size - 1};
    Dim last = index.offset;
    for (size_t axis = 0; axis < nest_.axes.size(); ++axis)
      last += index.strides[axis] * (nest_.axes[axis].extent - 1);
    return {index.offset.lowest() >= 0 ? index.offset : 0,
            known_less(last, size) ? last : size - 1};
  }

  int is_below(const Affine& index, Dim bound) {
    return writer_.map(Op::Less, writer_.value_of(index), writer_.constant(DType::Int64, bound));
  }

  int is_at_least(const Affine& index, Dim bound) {
    return writer_.map(Op::LessEqual, writer_.constant(DType::Int64, bound),
                       writer_.value_of(index));
  }

  int compute(const ir::Literal& literal, const Node& node, const Position& at) {
    if (const auto value = uniform_value(node)) return writer_.constant(node.type, *value);
    if (literal.elements.empty()) return writer_.constant(node.type, 0);
    if (even_steps(node)) return writer_.value_of(index(node, at));
    if (node.is_constant) return load(*sources_.locate(node), at);
    const Affine flat = flatten(at, node.shape);
    int value = writer_.constant(node.type, literal.elements[0]);
    for (int i = 1; i < length(literal.elements); ++i) {
      value = writer_.map(Op::Select, is_below(flat, i), value,
                          writer_.constant(node.type, literal.elements[i]));
    }
    return value;
  }

  int compute(const ir::Iota& /*iota*/, const Node& /*node*/, const Position& at) {
    return writer_.value_of(at.axes[0]);
  }

  int compute(const ir::Products& /*products*/, const Node& node, const Position& /*at*/) {
    return writer_.load(Access::kAccumulator, node.type, writer_.position(true), kNone);
  }

  int compute(const ir::Copy& /*copy*/, const Node& node, const Position& at) {
    return element(node.operand(0), at);
  }

  int compute(const ir::View& /*view*/, const Node& node, const Position& at) {
    return element(node.operand(0), look_through(node, at));
  }

  int compute(const ir::Reshape& /*reshape*/, const Node& node, const Position& at) {
    return element(node.operand(0), look_through(node, at));
  }

  int compute(const ir::Map& /*map*/, const Node& node, const Position& at) {
    std::array operands{kNone, kNone, kNone};
    for (int i = 0; i < length(node.operands); ++i) operands[i] = element(node.operand(i), at);
    return scalarize_map(writer_, node, operands, at.condition);
  }

  int compute(const ir::Reduce& /*reduce*/, const Node& node, const Position& /*at*/) {
    const Node& source = node.operand(0);
    return scalarize_reduce(writer_, node,
                            element(source, unflatten(writer_.position(true), source.shape)));
  }

  int compute(const ir::Gather& /*gather*/, const Node& node, const Position& at) {
    Position from{.condition = at.condition};
    for (int i = 1; i < length(node.operands); ++i) from.axes.push_back(index(node.operand(i), at));
    return element(node.operand(0), from);
  }

  int compute(const ir::Pad& pad, const Node& node, const Position& at) {
    const Node& source = node.operand(0);
    Position from{at.axes};
    int inside = kNone;
    for (int axis = 0; axis < node.rank(); ++axis) {
      const Dim end = pad.before[axis] + source.shape[axis];
      const auto [lowest, highest] = bounds_of(at.axes[axis], node.shape[axis]);
      if ((pad.before[axis] - lowest).highest() > 0) {
        inside = writer_.both(inside, is_at_least(at.axes[axis], pad.before[axis]));
      }
      if ((highest - end).highest() >= 0) {
        inside = writer_.both(inside, is_below(at.axes[axis], end));
      }
      from.axes[axis].offset += -pad.before[axis];
    }
    from.condition = writer_.both(at.condition, inside);
    const int value = element(source, from);
    const std::optional<ir::Scalar> fill = uniform_value(node.operand(1));
    const bool is_zero_outside = writer_[value].kind == Instruction::Kind::Load &&
                                 writer_[value].operands[1] == from.condition;
    if (inside == kNone || (is_zero_outside && fill && known_equal(*fill, 0))) return value;
    return writer_.map(Op::Select, inside, value, element(node.operand(1), {}));
  }

  int compute(const ir::Concat& concat, const Node& node, const Position& at) {
    const Affine& along = at.axes[concat.axis];
    const Dim first_size = node.operand(0).shape[concat.axis];
    const bool is_even = std::ranges::all_of(node.operands, [&](const Node* piece) {
      return known_equal(piece->shape[concat.axis], first_size);
    });
    // Even pieces can all be read at the same place, with no condition on their loads.
    const auto [number, within] =
        is_even ? writer_.divide(along, first_size) : std::pair(along, along);
    int value = kNone;
    Dim start = 0;
    for (const Node* piece : node.operands) {
      const Dim end = start + (is_even ? 1 : piece->shape[concat.axis]);
      const int has_begun = value == kNone ? kNone : is_at_least(number, start);
      Position from{at.axes, std::nullopt, at.condition};
      from.axes[concat.axis] = within;
      if (!is_even) {
        from.axes[concat.axis].offset += -start;
        const bool is_last = known_equal(end, node.shape[concat.axis]);
        const int inside = writer_.both(has_begun, is_last ? kNone : is_below(number, end));
        from.condition = writer_.both(at.condition, inside);
      }
      const int own = element(*piece, from);
      value = value == kNone ? own : writer_.map(Op::Select, has_begun, own, value);
      start = end;
    }
    return value;
  }

  static int compute(const auto& /*primitive*/, const Node& /*node*/, const Position& /*at*/) {
    internal_error("a kernel needs a value that is neither stored nor computable");
  }

  const Nest& nest_;
  KernelWriter writer_;
  const KernelSources& sources_;
  std::map<const Node*, int> members_;
  std::map<std::vector<int64_t>, int> elements_;
  std::set<int> origins_;
};

// Over the first reduction's operand, or else the first member.
Nest initial_nest(std::span<const Member> members) {
  const auto is_reduction = [](const Member& member) { return member.node->is<ir::Reduce>(); };
  const auto lead = std::ranges::find_if(members, is_reduction);
  const bool reduces = lead != members.end();
  const Dims& shape = reduces ? lead->node->operand(0).shape : members[0].node->shape;
  Nest nest{shape};
  for (int axis = 0; axis < length(shape); ++axis) {
    if (known_equal(shape[axis], 1)) continue;
    const bool is_reduced = reduces && lead->node->as<ir::Reduce>()->axes.has(axis);
    nest.axes.push_back({shape[axis], is_reduced});
    nest.parents.push_back(axis);
  }
  return nest;
}

}  // namespace

std::optional<BuiltKernel> build_kernel(std::span<const Member> members,
                                        const KernelSources& sources) {
  Nest nest = initial_nest(members);
  while (true) {
    try {
      return KernelBuilder(nest, sources).build(members);
    } catch (const AxisSplit& split) {
      nest.split(split);
    }
  }
}

BuiltKernel build_program(const Node& node, const KernelSources& sources) {
  const Nest nest{node.shape,
                  map_to_vector(node.shape, [](Dim size) { return Kernel::Axis{size}; }),
                  integers(0, node.rank())};
  return KernelBuilder(nest, sources, true).build_program(node);
}

}  // namespace onnxfuse::compiler
