#include "ir/canonicalize.h"

#include <cmath>

#include "core/util.h"
#include "ir/evaluate.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::ir {
namespace {

bool is_one(Dim size) { return known_equal(size, 1); }

bool has_no_elements(const Node& node) {
  return std::ranges::any_of(node.shape, [](Dim size) { return known_equal(size, 0); });
}

bool is_small(const Dims& shape) {
  return std::ranges::all_of(shape, [](Dim size) { return size.known().has_value(); }) &&
         estimate(shape) <= Builder::kLiteralLimit;
}

bool holds(const Node& node, double number) {
  const std::optional<Scalar> value = uniform_value(node);
  return value && known_equal(*value, scalar_from_real(node.type, number));
}

class Canonicalizer {
 public:
  Canonicalizer(Builder& builder, Node& node) : builder_(builder), node_(node) {}

  std::optional<Value> run() {
    if (node_.is<Input, Literal, Constant, Products, Loop, LoopResult, Copy>()) return std::nullopt;
    if (has_no_elements(node_)) return builder_.literal(node_.type, node_.shape, {});
    if (auto simpler =
            std::visit([this](auto& primitive) { return simplify(primitive); }, node_.primitive)) {
      return simpler;
    }
    return fold();
  }

 private:
  Value operand(int index) const { return {builder_, node_.operand(index)}; }

  Value filled(Scalar value) const {
    return broadcast_to(builder_.literal(node_.type, {}, {value}), node_.shape);
  }

  std::optional<Value> fold() const {
    const auto is_literal = [](const Node* operand) { return operand->is<Literal>(); };
    if (!is_small(node_.shape) || !std::ranges::all_of(node_.operands, is_literal)) {
      return std::nullopt;
    }
    const auto elements = [](const Node* operand) { return &operand->as<Literal>()->elements; };
    const Operands operands = map_to_vector(node_.operands, elements);
    const auto is_dynamic = [](const Elements* operand) {
      return std::ranges::any_of(*operand, [](Scalar element) { return !element.known(); });
    };
    if (!evaluates_without_guards(node_, map_to_vector(operands, is_dynamic))) return std::nullopt;
    try {
      return builder_.literal(node_.type, node_.shape, evaluate(node_, operands));
    } catch (const IndexFault&) {
      return std::nullopt;  // It is reported if the value turns out to be used.
    }
  }

  static std::optional<Value> simplify(const auto& /*primitive*/) { return std::nullopt; }

  std::optional<Value> simplify(View& view) {
    if (const auto* inner = node_.operand(0).as<View>()) {
      view = compose(*inner, view);
      node_.operands = node_.operand(0).operands;
    }
    const Node& source = node_.operand(0);
    bool is_identity = known_equal(node_.shape, source.shape);
    for (int axis = 0; axis < node_.rank(); ++axis) {
      View::Axis& walk = view.axes[axis];
      if (is_one(node_.shape[axis]) || known_equal(walk.step, 0)) walk = {};
      is_identity &= is_one(node_.shape[axis]) || (walk.source == axis && is_one(walk.step));
    }
    if (is_identity) return operand(0);
    if (const auto value = uniform_value(source); value && source.rank() > 0) return filled(*value);
    return std::nullopt;
  }

  std::optional<Value> simplify(const Reshape& /*reshape*/) {
    if (node_.operand(0).is<Reshape>()) node_.operands = node_.operand(0).operands;
    const Node& source = node_.operand(0);
    if (const auto value = uniform_value(source)) return filled(*value);

    // One that only adds and drops axes of size 1 is a view, and so composes with others.
    View view{std::vector<View::Axis>(node_.rank()), Dims(source.rank())};
    int from = 0;
    const auto skip_ones = [&] {
      while (from < source.rank() && is_one(source.shape[from])) ++from;
    };
    for (int axis = 0; axis < node_.rank(); ++axis) {
      if (is_one(node_.shape[axis])) continue;
      skip_ones();
      if (from == source.rank() || !known_equal(source.shape[from], node_.shape[axis])) {
        return std::nullopt;
      }
      view.axes[axis] = {from++, 1};
    }
    skip_ones();
    if (from < source.rank()) return std::nullopt;
    return builder_.add(view, node_.type, node_.shape, {operand(0)});
  }

  std::optional<Value> simplify(const Concat& /*concat*/) {
    const Value first = operand(0);
    std::erase_if(node_.operands, [](const Node* piece) { return has_no_elements(*piece); });
    // Each piece may be known to be empty, and yet not their sum.
    if (node_.operands.empty()) return first;
    return node_.operands.size() == 1 ? std::optional(operand(0)) : std::nullopt;
  }

  std::optional<Value> simplify(const Pad& pad) {
    const auto fill = uniform_value(node_.operand(1));
    const auto content = uniform_value(node_.operand(0));
    if (has_no_elements(node_.operand(0)) || (fill && content && known_equal(*fill, *content)))
      return broadcast_to(operand(1), node_.shape);
    const bool moves = !known_equal(pad.before, Dims(node_.rank()));
    if (!moves && known_equal(node_.shape, node_.operand(0).shape)) return operand(0);
    return std::nullopt;
  }

  std::optional<Value> simplify(Reduce& reduce) {
    const Node& source = node_.operand(0);
    if (has_no_elements(source)) return filled(identity_of(reduce.reducer, node_.type));
    AxisSet axes;
    for (int axis = 0; axis < source.rank(); ++axis) {
      if (reduce.axes.has(axis) && !is_one(source.shape[axis])) axes.add(axis);
    }
    reduce.axes = axes;
    if (!axes.empty()) return std::nullopt;
    return is_arg(reduce.reducer) ? filled(0) : operand(0);
  }

  std::optional<Value> simplify(const Map& map) {
    if (auto same = drop_identity(map.op)) return same;
    if (map.op == Op::Erf) drop_division();
    return hoist_broadcast(map);
  }

  // Exporters spell GELU with a division by the root of 2. Erf never magnifies the error of its
  // argument, so a product with the reciprocal will do.
  void drop_division() {
    const Value quotient = operand(0);
    if (node_.type != DType::Float32 || !quotient.node().is(Op::Div)) return;
    const std::optional<double> divisor = uniform_real(quotient.node().operand(1));
    if (divisor > 0x1p-64 && divisor < 0x1p64)
      node_.operands = {&(quotient.operand(0) * (1 / *divisor)).node()};
  }

  std::optional<Value> drop_identity(Op op) const {
    const Node& a = node_.operand(0);
    const Node& b = *node_.operands.back();
    const bool is_conversion = op == Op::Cast || op == Op::Promote || op == Op::Bitcast;
    if (is_conversion && a.type == node_.type) return operand(0);
    // Narrowing what was only widened gives it back.
    if (op == Op::Promote && is_half(node_.type) && a.is(Op::Promote) &&
        a.operand(0).type == node_.type) {
      return operand(0).operand(0);
    }
    if ((op == Op::Mul || op == Op::Div) && holds(b, 1)) return operand(0);
    if (op == Op::Mul && holds(a, 1)) return operand(1);
    if (op == Op::Sub && holds(b, 0)) return operand(0);
    // Adding a float's +0 would turn -0 into +0.
    if (op == Op::Add && holds(b, -0.0)) return operand(0);
    if (op == Op::Add && holds(a, -0.0)) return operand(1);
    if (op == Op::And && node_.type == DType::Bool && holds(a, 1)) return operand(1);
    if (op == Op::Select && (holds(a, 1) || holds(a, 0))) return operand(holds(a, 1) ? 1 : 2);
    return std::nullopt;
  }

  // Computes once what is the same all along an axis, and broadcasts the result.
  std::optional<Value> hoist_broadcast(const Map& map) const {
    Dims shape = node_.shape;
    bool shrinks = false;
    for (int axis = 0; axis < node_.rank(); ++axis) {
      const auto is_constant = [&](const Node* operand) { return is_broadcast(*operand, axis); };
      if (!is_one(shape[axis]) && std::ranges::all_of(node_.operands, is_constant)) {
        shape[axis] = 1;
        shrinks = true;
      }
    }
    if (!shrinks) return std::nullopt;
    const Values operands = map_to_vector(node_.operands, [&](const Node* operand) {
      return crop({builder_, *operand}, Dims(shape.size()), shape);
    });
    return broadcast_to(builder_.add(map, node_.type, shape, operands), node_.shape);
  }

  Builder& builder_;
  Node& node_;
};

}  // namespace

std::optional<Value> canonicalize(Builder& builder, Node& node) {
  return Canonicalizer(builder, node).run();
}

}  // namespace onnxfuse::ir
