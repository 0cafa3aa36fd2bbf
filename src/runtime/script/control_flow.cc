// The operators that have subgraphs, as statements of a script.

#include <ranges>

#include "ops/attention.h"
#include "runtime/script/script_writer.h"

namespace onnxfuse::runtime {
namespace {

using model::Graph;
using model::Type;
using Integers = std::vector<int64_t>;

constexpr ops::Operator kMoveFirstAxis{
    "MoveAxis", 1, "T -> T", {kAllTypes}, "axis:int", +[](ops::OpContext& op) {
      return move_axis(op.input(0), 0, op.axis(op.integer("axis")));
    }};

Slots part(const Slots& slots, size_t begin, size_t end) {
  return {slots.begin() + static_cast<ptrdiff_t>(begin),
          slots.begin() + static_cast<ptrdiff_t>(end)};
}

bool passes_on(const Graph& body, const model::Port& input, const model::Port& output) {
  std::string_view name = output.name();
  for (const model::Node& node : body.nodes | std::views::reverse) {
    const bool is_identity = node.op_type == "Identity" && node.domain.empty() &&
                             node.inputs.size() == 1 && node.outputs.size() == 1;
    if (is_identity && node.outputs[0] == name) name = node.inputs[0];
  }
  return name == input.name();
}

class FlowWriter {
 public:
  FlowWriter(ScriptWriter& writer, int origin, const Scope& scope)
      : writer_(writer),
        script_(writer.script()),
        origin_(origin),
        node_(script_.nodes[origin]),
        scope_(scope) {}

  Slots write(const Slots& inputs) {
    if (node_.op_type == "If") return write_if(inputs[0]);
    if (node_.op_type == "Loop") return write_plain_loop(inputs);
    if (node_.op_type == "SequenceMap") return write_sequence_map(inputs);
    if (node_.op_type == "FlexAttention") return write_flex_attention(inputs);
    return node_.opset >= 9 ? write_scan(inputs) : write_batched_scan(inputs);
  }

 private:
  /// What one trip yields.
  struct Trip {
    int condition;
    Slots results;  // The next states, then the slices.
  };

  const Graph& graph(std::string_view name) const {
    return **node_.attribute<model::GraphPtr>(name);
  }

  bool expect(bool holds, const std::string& message) {
    if (!holds) writer_.report(origin_, message);
    return holds;
  }

  bool expect_ports(std::string_view name, size_t inputs, size_t outputs) {
    const Graph& subgraph = graph(name);
    return expect(subgraph.inputs.size() == inputs && subgraph.outputs.size() == outputs,
                  fmt::format("its {} has {} inputs and {} outputs, but needs {} and {}", name,
                              subgraph.inputs.size(), subgraph.outputs.size(), inputs, outputs));
  }

  void expect_type(int slot, const ops::MaybeType& expected, std::string_view what) {
    const ops::MaybeType type = writer_.type_of(slot);
    if (!type || !expected) return;
    expect(type == expected,
           fmt::format("{} is {}, but must be {}", what, type->name(), expected->name()));
  }

  int add(decltype(Statement::action) action) {
    script_.statements.push_back({std::move(action), origin_});
    return writer_.position() - 1;
  }

  Slots slots_like(const Slots& others) {
    return map_to_vector(others, [&](int slot) { return writer_.new_slot(writer_.type_of(slot)); });
  }

  int helper(const std::string& op_type, const Slots& inputs, model::Attributes attributes = {}) {
    const ops::Operator& row =
        *ops::find_operator({.op_type = op_type, .opset = ScriptWriter::kHelperOpset});
    return writer_.write_helper(origin_, row, inputs, std::move(attributes));
  }

  Slots write_if(int condition) {
    const size_t count = node_.outputs.size();
    if (!expect_ports("then_branch", 0, count) || !expect_ports("else_branch", 0, count)) return {};
    const int branch = add(Branch{});
    const Slots if_true = writer_.write_graph(graph("then_branch"), scope_.inner(), {});
    const Slots outputs = slots_like(if_true);
    const int first_join = add(Join{});
    const Slots if_false = writer_.write_graph(graph("else_branch"), scope_.inner(), {});
    for (size_t i = 0; i < count; ++i) {
      expect_type(if_false[i], writer_.type_of(if_true[i]),
                  fmt::format("output {} of its else_branch", i));
    }
    const int end = add(Join{if_false, outputs, writer_.position() + 1}) + 1;
    script_.statements[first_join].action = Join{if_true, outputs, end};
    script_.statements[branch].action = Branch{condition, first_join + 1, end, outputs};
    return outputs;
  }

  /// `loop` has its limit, first condition and first states. `ports` describe the trip's results.
  Slots write_loop(Loop loop, std::span<const model::Port> ports,
                   const std::function<Trip(const Loop&)>& write_body) {
    const int index = length(script_.loops);
    script_.loops.emplace_back();
    const int first_carried = length(script_.slots);
    const size_t states = loop.first_states.size();
    loop.counter = writer_.new_slot(Type{DType::Int64});
    loop.condition = writer_.new_slot(Type{DType::Bool});
    loop.states = slots_like(loop.first_states);
    for (const model::Port& slice : ports.subspan(states)) {
      loop.stacks.push_back(writer_.new_slot({}));
      loop.slice_infos.push_back(slice.info);
    }
    for (int slot = first_carried; slot < length(script_.slots); ++slot)
      script_.slots[slot].is_carried = true;

    loop.enter = add(LoopMark{LoopMark::Kind::Enter, index});
    add(LoopMark{LoopMark::Kind::Test, index});
    const auto [condition, results] = write_body(loop);
    // Without a first condition, the standard ignores the body's.
    loop.next_condition =
        loop.first_condition == kNoSlot && loop.limit != kNoSlot ? kNoSlot : condition;
    loop.next_states = part(results, 0, states);
    loop.slices = part(results, states, results.size());
    expect_type(condition, Type{DType::Bool}, "its body's condition");
    for (size_t i = 0; i < states; ++i) {
      expect_type(results[i], writer_.type_of(loop.states[i]),
                  fmt::format("state {} of its body", quote(ports[i].name())));
    }
    loop.outputs = slots_like(results);
    for (size_t i = 0; i < loop.slices.size(); ++i) {
      ops::MaybeType& type = script_.slots[loop.outputs[states + i]].type;
      if (!type || !expect(!type->is_sequence, "it cannot stack sequences")) continue;
      loop.slice_infos[i].dtype = type->element;
      type->is_sequence = loop.keeps_sequences;
    }
    loop.repeat = add(LoopMark{LoopMark::Kind::Repeat, index});
    return (script_.loops[index] = std::move(loop)).outputs;
  }

  // Some exporters declare the counter or the condition of a body as a vector of one element.
  int as_declared(int scalar, const model::Port& port) {
    if (!port.info.shape) return scalar;
    const int64_t rank = std::ssize(*port.info.shape);
    return helper("Reshape", {scalar, writer_.constant(Integers(rank, 1), {rank})});
  }

  Slots write_plain_loop(Slots inputs) {
    inputs.resize(std::max<size_t>(inputs.size(), 2), kNoSlot);
    const Graph& body = graph("body");
    const size_t results = std::max(node_.outputs.size(), inputs.size() - 2);
    if (!expect_ports("body", inputs.size(), 1 + results)) return {};

    // A state that no trip changes is read from outside the loop, so a weight stays a constant.
    std::vector<int> carried = integers(0, static_cast<int>(results));
    std::erase_if(carried, [&](int i) {
      return i + 2 < length(inputs) && inputs[i + 2] != kNoSlot &&
             passes_on(body, body.inputs[i + 2], body.outputs[i + 1]);
    });
    Loop loop{.limit = inputs[0], .first_condition = inputs[1]};
    for (const int i : carried) {
      if (i + 2 < length(inputs)) loop.first_states.push_back(inputs[i + 2]);
    }
    const auto ports = map_to_vector(carried, [&](int i) { return body.outputs[i + 1]; });
    const Slots finals = write_loop(loop, ports, [&](const Loop& own) {
      Slots operands = inputs;
      operands[0] = as_declared(own.counter, body.inputs[0]);
      operands[1] = as_declared(own.condition, body.inputs[1]);
      for (size_t i = 0; i < own.states.size(); ++i) operands[carried[i] + 2] = own.states[i];
      const Slots outputs = writer_.write_graph(body, scope_.inner(), operands);
      return Trip{outputs[0], map_to_vector(carried, [&](int i) { return outputs[i + 1]; })};
    });
    Slots outputs = part(inputs, 2, inputs.size());
    outputs.resize(results);
    for (size_t i = 0; i < carried.size(); ++i) outputs[carried[i]] = finals[i];
    return outputs;
  }

  Slots write_sequence_map(const Slots& inputs) {
    const Graph& body = graph("body");
    if (!expect_ports("body", inputs.size(), node_.outputs.size())) return {};
    const Loop loop{.limit = helper("SequenceLength", {inputs[0]}),
                    .first_condition = kNoSlot,
                    .keeps_sequences = true};
    return write_loop(loop, body.outputs, [&](const Loop& own) {
      const Slots elements = map_to_vector(inputs, [&](int slot) {
        const ops::MaybeType type = writer_.type_of(slot);
        return type && type->is_sequence ? helper("SequenceAt", {slot, own.counter}) : slot;
      });
      return Trip{kNoSlot, writer_.write_graph(body, scope_.inner(), elements)};
    });
  }

  Slots write_flex_attention(const Slots& inputs) {
    const ops::MaybeType type = writer_.type_of(inputs[0]);
    if (!type) return {};
    model::Attributes attributes{{"to", static_cast<int64_t>(compute_type(type->element))}};
    if (const auto* precision = node_.attribute<int64_t>("softmax_precision"))
      attributes["to"] = *precision;
    if (const auto* scale = node_.attribute<float>("scale")) attributes["scale"] = *scale;
    const auto modified = [&](std::string_view name, int slot) {
      if (!node_.attributes.contains(name) || !expect_ports(name, 1, 1)) return slot;
      return writer_.write_graph(graph(name), scope_.inner(), {slot})[0];
    };
    const int scores =
        writer_.write_helper(origin_, ops::kFlexScores, {inputs[0], inputs[1]}, attributes);
    const int weights = modified("prob_mod", helper("Softmax", {modified("score_mod", scores)}));
    return {writer_.write_helper(origin_, ops::kFlexMix, {weights, inputs[2]})};
  }

  int length_along(int slot, int64_t axis) {
    return helper("Gather", {helper("Shape", {slot}), writer_.constant({axis}, {})});
  }

  int reversed(int slot, int64_t axis) {
    const auto vector = [&](int64_t value) { return writer_.constant({value}, {1}); };
    return helper("Slice", {slot, vector(-1), vector(INT64_MIN), vector(axis), vector(-1)});
  }

  // One entry for each of `count` tensors, all zeros by default.
  std::optional<Integers> per_tensor(std::string_view name, size_t count) {
    const auto* given = node_.attribute<Integers>(name);
    if (given == nullptr) return Integers(count);
    const bool fits = expect(given->size() == count,
                             fmt::format("attribute {} must have {} entries", quote(name), count));
    return fits ? std::optional(*given) : std::nullopt;
  }

  std::optional<size_t> count_states(size_t operands) {
    const int64_t scanned = *node_.attribute<int64_t>("num_scan_inputs");
    const bool fits =
        scanned >= 1 && scanned <= operands && operands - scanned <= node_.outputs.size();
    if (!expect(fits,
                fmt::format("num_scan_inputs={} does not suit its inputs and outputs", scanned)) ||
        !expect_ports("body", operands, node_.outputs.size())) {
      return std::nullopt;
    }
    return operands - scanned;
  }

  Slots write_scan(const Slots& inputs) {
    const std::optional<size_t> states = count_states(inputs.size());
    if (!states) return {};
    const size_t scanned = inputs.size() - *states;
    const size_t stacked = node_.outputs.size() - *states;
    const auto input_axes = per_tensor("scan_input_axes", scanned);
    const auto input_directions =
        per_tensor(node_.opset >= 9 ? "scan_input_directions" : "directions", scanned);
    const auto output_axes = per_tensor("scan_output_axes", stacked);
    const auto output_directions = per_tensor("scan_output_directions", stacked);
    if (!input_axes || !input_directions || !output_axes || !output_directions) return {};

    Slots sources = part(inputs, *states, inputs.size());
    for (size_t i = 0; i < scanned; ++i) {
      if ((*input_directions)[i] != 0) sources[i] = reversed(sources[i], (*input_axes)[i]);
    }
    const Loop loop{.limit = length_along(sources[0], (*input_axes)[0]),
                    .first_condition = kNoSlot,
                    .first_states = part(inputs, 0, *states)};
    Slots outputs = write_loop(loop, graph("body").outputs, [&](const Loop& own) {
      Slots operands = own.states;
      for (size_t i = 0; i < scanned; ++i) {
        operands.push_back(
            helper("Gather", {sources[i], own.counter}, {{"axis", (*input_axes)[i]}}));
      }
      return Trip{kNoSlot, writer_.write_graph(graph("body"), scope_.inner(), operands)};
    });
    for (size_t i = 0; i < stacked; ++i) {
      int& output = outputs[*states + i];
      if ((*output_directions)[i] != 0) output = reversed(output, 0);
      if ((*output_axes)[i] != 0)
        output =
            writer_.write_helper(origin_, kMoveFirstAxis, {output}, {{"axis", (*output_axes)[i]}});
    }
    return outputs;
  }

  // Opset 8 scanned each entry of a batch apart.
  Slots write_batched_scan(const Slots& inputs) {
    if (!expect(inputs[0] == kNoSlot,
                "sequence_lens is not supported; convert the model to opset 9") ||
        !count_states(inputs.size() - 1)) {
      return {};
    }
    const Slots operands = part(inputs, 1, inputs.size());
    const Loop loop{.limit = length_along(operands[0], 0), .first_condition = kNoSlot};
    return write_loop(loop, graph("body").outputs, [&](const Loop& own) {
      Slots results = write_scan(
          map_to_vector(operands, [&](int slot) { return helper("Gather", {slot, own.counter}); }));
      results.resize(node_.outputs.size(), own.counter);  // Only after a problem is one missing.
      return Trip{kNoSlot, results};
    });
  }

  ScriptWriter& writer_;
  Script& script_;
  int origin_;
  const model::Node node_;
  const Scope& scope_;
};

}  // namespace

Slots write_control_flow(ScriptWriter& writer, int origin, const Slots& inputs,
                         const Scope& scope) {
  return FlowWriter(writer, origin, scope).write(inputs);
}

}  // namespace onnxfuse::runtime
