#pragma once

#include <functional>
#include <span>
#include <unordered_map>

#include "ir/node.h"

namespace onnxfuse::ir {

class Builder;

/// A tensor in a program under construction.
class Value {
 public:
  Value(Builder& builder, const Node& node) : builder_(&builder), node_(&node) {}

  Builder& builder() const { return *builder_; }
  const Node& node() const { return *node_; }
  DType type() const { return node_->type; }
  const Dims& shape() const { return node_->shape; }
  int rank() const { return node_->rank(); }
  Dim size() const { return product(shape()); }

  /// A negative axis counts from the end.
  Dim size(int axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }

  Value operand(int index) const { return {*builder_, node_->operand(index)}; }

  std::vector<Value> operands() const;

  /// The like of this value, from other operands.
  Value with_operands(const std::vector<Value>& operands) const;

  /// As in "float32[8,3]", with today's sizes.
  std::string describe() const;

 private:
  Builder* builder_;
  const Node* node_;
};

using Values = std::vector<Value>;

/// Builds a program. Equal nodes are shared, small known tensors are evaluated at once, and
/// trivial nodes are never made.
class Builder {
 public:
  /// The most elements that a literal holds: enough for the pads of a tensor of the highest rank.
  static constexpr int64_t kLiteralLimit = 64;

  Builder() = default;

  /// For the body of a loop, which may use the values of `outer`.
  explicit Builder(Builder* outer) : outer_(outer), depth_(outer->depth_ + 1) {}

  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Tags the nodes made from now on.
  void set_origin(int origin) { root().origin_ = origin; }

  /// The next input. No strides means dense.
  Value input(DType type, Dims shape, Dims strides = {});
  Value literal(DType type, Dims shape, std::vector<Scalar> elements);
  Value constant(const WeightPtr& weight);

  /// Scalars of any type, from a number or from a size.
  Value real(DType type, double value);
  Value integer(DType type, Dim value);

  /// An int64 vector.
  Value vector(const Dims& elements);
  Value iota(Dim count);

  /// Adds a node. One whose operands all come from outside a loop is added there.
  Value add(Primitive primitive, DType type, Dims shape, const Values& operands);

  /// The like of a node of another program, on new operands.
  Value clone(const Node& node, const Values& operands) {
    return add(node.primitive, node.type, node.shape, operands);
  }

  /// The outer values that became inputs, in order.
  const Values& captures() const { return captures_; }

  /// Makes `value`, which may be an outer one, available in this program.
  Value import(Value value);

  Program finish(const Values& outputs);

 private:
  Builder& root() { return outer_ == nullptr ? *this : outer_->root(); }
  Value intern(Node node);

  Program program_;
  std::unordered_map<Digest, const Node*> by_digest_;
  int origin_ = Node::kNoOrigin;

  Builder* outer_ = nullptr;
  int depth_ = 0;
  Values captures_;
  std::unordered_map<const Node*, Value> imported_;
};

/// Gives the replacement of a node, or nothing to keep it, given its operands in the new program.
using Rewrite = std::function<std::optional<Value>(Builder&, const Node&, const Values&)>;

/// A copy of the live part of `program`, with each node passed through `rule`, and then each output
/// through `finish`.
Program rewrite(const Program& program, const Rewrite& rule,
                const std::function<Value(Value)>& finish = std::identity{});

/// Adds a loop whose body is the whole of `body`. Its first inputs are the trip's number and one
/// for each of `first_states`. Returns the last states, then the stacked slices.
Values finish_loop(Builder& outer, Builder& body, Dim trips, const Values& first_states,
                   const Values& next_states, const Values& slices);

/// The same, from a function of the trip's number and the states, which gives the next states and
/// then the slices. There is at least one trip.
Values loop(Builder& outer, Dim trips, const Values& first_states,
            const std::function<Values(Value, const Values&)>& step);

}  // namespace onnxfuse::ir
