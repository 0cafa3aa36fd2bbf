#include "ir/builder.h"

#include "core/fail.h"
#include "core/limits.h"
#include "core/util.h"
#include "ir/canonicalize.h"
#include "ir/evaluate.h"
#include "ir/views.h"

namespace onnxfuse::ir {

std::string Value::describe() const { return std::string(name_of(type())) + text(shape()); }

Values Value::operands() const {
  return map_to_vector(node_->operands,
                       [&](const Node* operand) { return Value(*builder_, *operand); });
}

Value Value::with_operands(const Values& operands) const {
  return builder_->clone(*node_, operands);
}

Value Builder::intern(Node node) {
  node.digest = digest_of(node);
  const Node*& shared = by_digest_[node.digest];
  if (shared == nullptr) {
    node.id = length(program_.nodes);
    node.origin = root().origin_;
    const bool has_destination = node.is<Copy>() && node.as<Copy>()->destination != 0;
    node.is_constant = !node.is<Input, Products, Loop>() && !has_destination &&
                       dynamic_dims(node).empty() &&
                       std::ranges::all_of(node.operands, &Node::is_constant);
    shared = &program_.nodes.emplace_back(std::move(node));
  }
  return {*this, *shared};
}

Value Builder::input(DType type, Dims shape, Dims strides) {
  if (strides.empty()) strides = dense_strides(shape);
  return intern({Input{program_.inputs++, std::move(strides)}, type, std::move(shape)});
}

Value Builder::literal(DType type, Dims shape, std::vector<Scalar> elements) {
  // A size that a guard has fixed must not keep the literal from being a constant.
  for (Dim& size : shape) size = size.known() ? *size.known() : size;
  return intern({Literal{std::move(elements)}, type, std::move(shape)});
}

Value Builder::constant(const WeightPtr& weight) {
  Dims shape(weight->shape().begin(), weight->shape().end());
  // Zero points mostly are all the same, and a zero then costs nothing.
  constexpr int64_t kMostZeroPoints = 1 << 20;
  const bool is_bytes = weight->dtype() == DType::Int8 || weight->dtype() == DType::UInt8;
  if (is_bytes && shape.size() == 1 && shape[0] > kLiteralLimit && shape[0] <= kMostZeroPoints) {
    const Elements elements = elements_of(weight->tensor());
    if (std::ranges::all_of(elements, [&](Scalar x) { return known_equal(x, elements[0]); }))
      return broadcast_to(literal(weight->dtype(), {}, {elements[0]}), shape);
  }
  // Floats seldom steer, and as literals they would lose their NaN payloads.
  if (product(shape) > (is_float(weight->dtype()) ? 1 : kLiteralLimit)) {
    return intern({Constant{weight}, weight->dtype(), std::move(shape)});
  }
  return literal(weight->dtype(), std::move(shape), elements_of(weight->tensor()));
}

Value Builder::real(DType type, double value) {
  return literal(type, {}, {scalar_from_real(type, value)});
}

Value Builder::integer(DType type, Dim value) {
  return literal(type, {}, {compute(Op::Cast, DType::Int64, type, value)});
}

Value Builder::vector(const Dims& elements) {
  return literal(DType::Int64, {elements.size()}, elements);
}

Value Builder::iota(Dim count) { return add(Iota{}, DType::Int64, {count}, {}); }

Value Builder::import(Value value) {
  if (&value.builder() == this) return value;
  const Node& node = value.node();
  if (const auto known = imported_.find(&node); known != imported_.end()) return known->second;

  // What costs nothing is made again, so that the body sees its strides and its weights.
  const auto remake = [&] {
    Node copy{node.primitive, node.type, node.shape};
    if (!node.operands.empty()) copy.operands = {&import(value.operand(0)).node()};
    return intern(std::move(copy));
  };
  const auto capture = [&] {
    captures_.push_back(outer_->import(value));
    return input(node.type, node.shape);
  };
  const Value inner = node.is<Literal, Constant, Iota, View, Reshape>() ? remake() : capture();
  imported_.emplace(&node, inner);
  return inner;
}

Value Builder::add(Primitive primitive, DType type, Dims shape, const Values& operands) {
  if (length(shape) > 2 * limits::kRank) {
    fail<UnsupportedError>("it needs a rank of {}, past the limit", shape.size());
  }
  Builder* home = operands.empty() ? this : &operands[0].builder();
  for (const Value operand : operands) {
    if (operand.builder().depth_ > home->depth_) home = &operand.builder();
  }
  Node node{std::move(primitive), type, std::move(shape)};
  for (const Value operand : operands) node.operands.push_back(&home->import(operand).node());
  if (const std::optional<Value> simpler = canonicalize(*home, node)) return *simpler;
  return home->intern(std::move(node));
}

Program Builder::finish(const Values& outputs) {
  for (const Value output : outputs) program_.outputs.push_back(&import(output).node());
  return std::move(program_);
}

Program rewrite(const Program& program, const Rewrite& rule,
                const std::function<Value(Value)>& finish) {
  Builder builder;
  std::vector<std::optional<Value>> replacements(program.nodes.size());
  const auto replacement = [&](const Node* node) { return *replacements[node->id]; };
  for (const Node* node : program.live_nodes()) {
    builder.set_origin(node->origin);
    const Values operands = map_to_vector(node->operands, replacement);
    const std::optional<Value> replaced = rule(builder, *node, operands);
    replacements[node->id] = replaced ? *replaced : builder.clone(*node, operands);
  }
  Program result = builder.finish(map_to_vector(program.outputs, [&](const Node* output) {
    builder.set_origin(output->origin);
    return finish(replacement(output));
  }));
  result.inputs = program.inputs;
  return result;
}

Values finish_loop(Builder& outer, Builder& body, Dim trips, const Values& first_states,
                   const Values& next_states, const Values& slices) {
  const auto program =
      std::make_shared<const Program>(body.finish(concatenated(next_states, slices)));
  Values operands = concatenated(first_states, body.captures());
  for (Value& operand : operands) operand = outer.import(operand);
  const int states = length(first_states);
  const Value loop = outer.add(Loop{program, trips, states}, DType::Bool, {0}, operands);
  return map_to_vector(integers(0, length(program->outputs)), [&](int index) {
    const Node& output = *program->outputs[index];
    const Dims shape = index < states ? output.shape : concatenated({trips}, output.shape);
    return outer.add(LoopResult{index}, output.type, shape, {loop});
  });
}

Values loop(Builder& outer, Dim trips, const Values& first_states,
            const std::function<Values(Value, const Values&)>& step) {
  Builder body(&outer);
  const Value trip = body.input(DType::Int64, {});
  const Values results = step(
      trip, map_to_vector(first_states, [&](Value x) { return body.input(x.type(), x.shape()); }));
  const auto slices = results.begin() + length(first_states);
  return finish_loop(outer, body, trips, first_states, {results.begin(), slices},
                     {slices, results.end()});
}

}  // namespace onnxfuse::ir
