#pragma once

#include <set>
#include <unordered_map>

#include "runtime/script/script.h"

namespace onnxfuse::runtime {

/// The names that a graph can see.
struct Scope {
  const Scope* outer = nullptr;
  std::unordered_map<std::string, int> slots;

  /// Within a function: the attributes of the call, and its name, which goes before the nodes'.
  const model::Attributes* arguments = nullptr;
  std::string prefix;

  int depth = 0;

  Scope inner() const { return {this, {}, arguments, prefix, depth + 1}; }
};

/// Appends a model's graphs to a script, and collects what is wrong with them.
class ScriptWriter {
 public:
  ScriptWriter(const model::Model& model, Script& script) : model_(model), script_(script) {}

  void write();

  // For the control flow operators.

  Script& script() const { return script_; }
  int position() const { return length(script_.statements); }
  int new_slot(ops::MaybeType type);
  int constant(const std::vector<int64_t>& values, Shape shape);
  ops::MaybeType type_of(int slot) const;

  /// The outputs of a graph whose inputs are `inputs`.
  Slots write_graph(const model::Graph& graph, Scope scope, const Slots& inputs);

  /// A node of our own making, with one output, that stands for a part of the node at `origin`.
  static constexpr int kHelperOpset = 21;
  int write_helper(int origin, const ops::Operator& row, const Slots& inputs,
                   model::Attributes attributes = {});

  void report(int origin, const std::string& message);

 private:
  void write_inputs(Scope& scope);
  void write_outputs(const Slots& slots);
  Slots write_body(const model::Graph& graph, Scope& scope);
  Slots write_node(const model::Node& node, const Scope& scope);
  Slots write_operator(model::Node node, const ops::Operator* row, const Slots& inputs,
                       const Scope& scope);
  Slots write_call(const model::Node& call, const model::Function& function, Slots inputs,
                   const Scope& scope);
  int look_up(const std::string& name, const Scope& scope, const std::string& user);
  Slots unknown_slots(size_t count);
  void report_opaque_values();
  void throw_problems() const;

  const model::Model& model_;
  Script& script_;
  std::vector<ops::Problem> problems_;
  std::set<std::string> refused_values_;  // What the nodes that have a problem read and write.
  std::vector<const model::Function*> call_stack_;
  int64_t expanded_ = 0;
};

/// Writes a node that has subgraphs, and gives its outputs. Gives fewer if it is malformed.
Slots write_control_flow(ScriptWriter& writer, int origin, const Slots& inputs, const Scope& scope);

}  // namespace onnxfuse::runtime
