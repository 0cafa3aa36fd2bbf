#include "runtime/script/script_writer.h"

#include "core/limits.h"
#include "platform/mutex.h"

namespace onnxfuse::runtime {
namespace {

constexpr size_t kMostCausesShown = 1000;

// The node with each attribute that refers to the enclosing call's replaced by that.
model::Node resolved(model::Node node, const Scope& scope) {
  if (!scope.prefix.empty()) node.name = scope.prefix + node.title();
  for (auto attribute = node.attributes.begin(); attribute != node.attributes.end();) {
    const auto* reference = std::get_if<model::AttributeReference>(&attribute->second);
    if (reference == nullptr || scope.arguments == nullptr) {
      ++attribute;
    } else if (const auto given = scope.arguments->find(reference->name);
               given != scope.arguments->end()) {
      attribute++->second = given->second;
    } else {
      attribute = node.attributes.erase(attribute);
    }
  }
  return node;
}

}  // namespace

Script::Script(const model::Model& model) {
  const ForkGuard guard;  // The first use makes the operator table.
  ScriptWriter(model, *this).write();
}

void ScriptWriter::write() {
  Scope scope;
  write_inputs(scope);
  write_outputs(write_body(model_.graph, scope));
  report_opaque_values();
  throw_problems();
  script_.has_exact_shapes = model_.has_exact_shapes;
  for (const model::Node& node : model_.graph.nodes) {
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      script_.node_outputs.push_back({name, node.label()});
      script_.node_output_slots.push_back(scope.slots[name]);
    }
  }
}

void ScriptWriter::write_inputs(Scope& scope) {
  Slots default_slots;
  for (const model::Port& port : model_.graph.inputs) {
    const auto initializer = model_.graph.initializers.find(port.name());
    const int slot = scope.slots[port.name()] = new_slot({});
    script_.slots[slot].defined_at = -1;
    if (port.is_typed) script_.slots[slot].type = port.type();
    if (initializer == model_.graph.initializers.end()) {
      script_.inputs.push_back(port.info);
      script_.input_slots.push_back(slot);
      if (port.is_typed || model_.opaque_values.contains(port.name())) continue;
      problems_.push_back({fmt::format("input {} has no type; declare one", quote(port.name()))});
      continue;
    }
    const model::Type type{initializer->second->dtype()};
    if (port.is_typed && port.type() != type) {
      problems_.push_back({fmt::format("input {} is {}, but its initializer is {}",
                                       quote(port.name()), port.type().name(), type.name())});
    }
    script_.slots[slot].type = type;
    script_.slots[slot].weight = initializer->second;
    script_.defaults.emplace_back(port.info).dtype = type.element;
    default_slots.push_back(slot);
  }
  script_.input_slots = concatenated(script_.input_slots, default_slots);
}

void ScriptWriter::write_outputs(const Slots& slots) {
  script_.output_slots = slots;
  for (size_t i = 0; i < slots.size(); ++i) {
    const model::Port& port = model_.graph.outputs[i];
    ValueInfo& info = script_.outputs.emplace_back(port.info);
    const ops::MaybeType type = type_of(slots[i]);
    if (!type) continue;
    if (port.is_typed && port.type() != *type) {
      problems_.push_back({fmt::format("output {} is declared as {}, but the graph computes {}",
                                       quote(port.name()), port.type().name(), type->name())});
    }
    info.dtype = type->element;
    info.is_sequence = type->is_sequence;
  }
}

int ScriptWriter::new_slot(ops::MaybeType type) {
  script_.slots.push_back({type, position()});
  return length(script_.slots) - 1;
}

Slots ScriptWriter::unknown_slots(size_t count) {
  Slots slots(count);
  std::ranges::generate(slots, [&] { return new_slot({}); });
  return slots;
}

int ScriptWriter::constant(const std::vector<int64_t>& values, Shape shape) {
  const auto weight = std::make_shared<Weight>(Tensor::from(values, std::move(shape)));
  script_.slots.push_back({model::Type{DType::Int64}, -1, weight, true});
  return length(script_.slots) - 1;
}

ops::MaybeType ScriptWriter::type_of(int slot) const {
  return slot == kNoSlot ? std::nullopt : script_.slots[slot].type;
}

void ScriptWriter::report(int origin, const std::string& message) {
  problems_.push_back(ops::Problem::of(script_.nodes[origin], message, false));
}

int ScriptWriter::look_up(const std::string& name, const Scope& scope, const std::string& user) {
  for (const Scope* level = &scope; level != nullptr; level = level->outer) {
    if (const auto found = level->slots.find(name); found != level->slots.end())
      return found->second;
  }
  if (!model_.opaque_values.contains(name)) {
    const std::string cause = quote(name) + " is not an input, an initializer or any node's output";
    problems_.push_back({user + ": " + cause, false, cause});
  }
  return new_slot({});
}

Slots ScriptWriter::write_graph(const model::Graph& graph, Scope scope, const Slots& inputs) {
  if (scope.depth > limits::kNesting) {
    fail<UnsupportedError>("subgraphs and functions are nested past the limit of {}",
                           limits::kNesting);
  }
  for (size_t i = 0; i < inputs.size(); ++i) scope.slots[graph.inputs[i].name()] = inputs[i];
  return write_body(graph, scope);
}

Slots ScriptWriter::write_body(const model::Graph& graph, Scope& scope) {
  for (const auto& [name, weight] : graph.initializers) {
    if (!scope.slots.try_emplace(name, length(script_.slots)).second) continue;
    script_.slots.push_back({model::Type{weight->dtype()}, -1, weight, true});
  }
  for (const model::Node& node : graph.nodes) {
    const Slots outputs = write_node(node, scope);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      scope.slots[node.outputs[i]] = i < outputs.size() ? outputs[i] : new_slot({});
    }
  }
  return map_to_vector(graph.outputs, [&](const model::Port& output) {
    const int slot = look_up(output.name(), scope, "the graph's outputs");
    if (slot != kNoSlot) return slot;
    problems_.push_back(
        {fmt::format("output {} is an input that was omitted", quote(output.name()))});
    return new_slot({});
  });
}

Slots ScriptWriter::write_node(const model::Node& original, const Scope& scope) {
  if (++expanded_ > limits::kNodes) {
    fail<UnsupportedError>("the model has more nodes than the limit of {}", limits::kNodes);
  }
  model::Node node = resolved(original, scope);
  const Slots inputs = map_to_vector(node.inputs, [&](const std::string& name) {
    return name.empty() ? kNoSlot : look_up(name, scope, node.label());
  });
  // A function's input may have been omitted by its caller.
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == kNoSlot) node.inputs[i].clear();
  }
  const auto function = model_.functions.find({node.domain, node.op_type, node.overload});
  if (function != model_.functions.end()) return write_call(node, function->second, inputs, scope);
  ++script_.model_nodes;
  const ops::Operator* row = ops::find_operator(node);
  return write_operator(std::move(node), row, inputs, scope);
}

Slots ScriptWriter::write_call(const model::Node& call, const model::Function& function,
                               Slots inputs, const Scope& scope) {
  if (contains(call_stack_, &function)) {
    fail<ModelError>("{}: the function calls itself, which ONNX forbids", call.label());
  }
  const model::Graph& body = function.body;
  if (inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size()) {
    problems_.push_back({fmt::format("{}: its function has only {} inputs and {} outputs",
                                     call.label(), body.inputs.size(), body.outputs.size())});
    return {};
  }
  inputs.resize(body.inputs.size(), kNoSlot);
  model::Attributes arguments = call.attributes;
  arguments.insert(function.defaults.begin(), function.defaults.end());
  call_stack_.push_back(&function);
  Slots outputs = write_graph(
      body, {.arguments = &arguments, .prefix = call.title() + "/", .depth = scope.depth + 1},
      inputs);
  call_stack_.pop_back();
  return outputs;
}

Slots ScriptWriter::write_operator(model::Node node, const ops::Operator* row, const Slots& inputs,
                                   const Scope& scope) {
  const auto types = map_to_vector(inputs, [&](int slot) { return type_of(slot); });
  const auto [output_types, problems] = ops::check_node(node, row, types);
  const size_t outputs = node.outputs.size();
  if (!problems.empty()) {
    problems_ = concatenated(std::move(problems_), problems);
    refused_values_.insert(node.inputs.begin(), node.inputs.end());
    refused_values_.insert(node.outputs.begin(), node.outputs.end());
    return unknown_slots(outputs);
  }
  const int origin = length(script_.nodes);
  script_.nodes.push_back(std::move(node));
  if (row->lower.is_control_flow()) return write_control_flow(*this, origin, inputs, scope);

  const auto is_constant = [&](int slot) {
    return slot == kNoSlot || script_.slots[slot].is_constant;
  };
  Operate operate{
      row, inputs, {}, output_types, !row->is_random && std::ranges::all_of(inputs, is_constant)};
  for (const ops::MaybeType& type : output_types) {
    script_.slots[operate.outputs.emplace_back(new_slot(type))].is_constant = operate.is_constant;
  }
  script_.has_randomness |= row->is_random;
  script_.statements.push_back({operate, origin});
  return operate.outputs;
}

int ScriptWriter::write_helper(int origin, const ops::Operator& row, const Slots& inputs,
                               model::Attributes attributes) {
  const std::string op_type(row.name);
  const std::string title = script_.nodes[origin].title();
  return write_operator({.name = title + "/" + op_type,
                         .op_type = op_type,
                         .opset = kHelperOpset,
                         .inputs = std::vector(inputs.size(), title + "/operand"),
                         .outputs = {title + "/result"},
                         .attributes = std::move(attributes)},
                        &row, inputs, {})[0];
}

// The strings around an operator on text are no problem of their own.
void ScriptWriter::report_opaque_values() {
  for (const auto& [name, type] : model_.opaque_values) {
    if (refused_values_.contains(name)) continue;
    problems_.push_back(
        {fmt::format("value {} has {}; onnxfuse runs only numbers and bools, and its plugin leaves "
                     "the rest to ONNX Runtime (docs/onnxruntime.md)",
                     quote(name), type),
         true, type});
  }
}

void ScriptWriter::throw_problems() const {
  if (problems_.empty()) return;
  std::map<std::string_view, int> counts;
  std::vector<const ops::Problem*> examples;
  for (const ops::Problem& problem : problems_) {
    if (counts[problem.cause]++ == 0) examples.push_back(&problem);
  }
  const auto describe = [&](const ops::Problem* example) {
    const int count = counts[example->cause];
    return count == 1 ? example->message
                      : fmt::format("{} times, as in {}", count, example->message);
  };

  std::string message = describe(examples[0]);
  if (examples.size() > 1) {
    const std::span shown(examples.data(), std::min(examples.size(), kMostCausesShown));
    message = fmt::format("the model has {} problems:\n  {}", examples.size(),
                          join(shown, "\n  ", describe));
    if (shown.size() < examples.size())
      message += fmt::format("\n  and {} more", examples.size() - shown.size());
  }
  if (std::ranges::any_of(problems_, &ops::Problem::is_unsupported))
    throw UnsupportedError(message);
  throw ModelError(message);
}

}  // namespace onnxfuse::runtime
