#include "runtime/trace/states.h"

#include <algorithm>
#include <map>

#include "compiler/plan/regions.h"

namespace onnxfuse::runtime {

ir::Value StateTracer::open(int slot, ir::Value tensor) {
  const auto pair = std::ranges::find(pairs_, slot, &StatePair::slot);
  if (pair == pairs_.end()) return tensor;
  importer_.never_pass_on(tensor);
  ir::Value past = tensor;
  if (pair->growing_axis != StatePair::kFixed) {
    const ir::Dim filled =
        std::get<ir::Value>(*importer_.take(length_key(pair->output), false)).size(0);
    past = slice(tensor, pair->growing_axis, 0, filled);
  }
  return states_.emplace_back(State{*pair, tensor, past}).past;
}

std::optional<ir::Value> StateTracer::claim(ir::Value past, int axis, ir::Dim size,
                                            bool only_appends) {
  const auto state =
      std::ranges::find(states_, &past.node(), [](const State& each) { return &each.past.node(); });
  if (state == states_.end() || state->claimed_axis || refused_.contains(state->pair.slot))
    return std::nullopt;
  const int growing = state->pair.growing_axis;
  if ((growing != axis && growing != StatePair::kFixed) || size > state->memory.size(axis))
    return std::nullopt;
  state->claimed_axis = axis;
  state->only_appends = only_appends;
  return state->memory;
}

void StateTracer::hand_over(const ops::Data& results, Exporter& exporter) {
  for (const State& state : states_) {
    if (!state.claimed_axis) continue;
    const int axis = *state.claimed_axis;
    const auto* result =
        results.empty() ? nullptr : std::get_if<ir::Value>(&results[state.pair.output]);
    const auto is_start_of = [&](ir::Value scatter) {
      const auto* how = scatter.node().as<ir::Scatter>();
      return how != nullptr && how->is_in_place && result->rank() == state.memory.rank() &&
             &compiler::base_of(scatter.node().operand(0)) == &state.memory.node() &&
             &slice(reshape(scatter, state.memory.shape()), axis, 0, result->size(axis)).node() ==
                 &result->node();
    };
    if (result != nullptr) {
      const ir::Value base(result->builder(), compiler::base_of(result->node()));
      if (is_start_of(base)) {
        exporter.add_overwrite(state.pair.output, base, importer_.operand_of(state.memory.node()));
        continue;
      }
    }
    refused_.insert(state.pair.slot);
  }
}

void StateTracer::check_readers(const ir::Program& program) {
  if (states_.empty()) return;
  std::map<const ir::Node*, int> readers;
  for (const ir::Node* output : program.outputs) ++readers[&compiler::base_of(*output)];
  for (const ir::Node* node : program.live_nodes()) {
    if (node->is<ir::View, ir::Reshape>()) continue;
    for (const ir::Node* operand : node->operands) ++readers[&compiler::base_of(*operand)];
  }
  for (const State& state : states_) {
    if (state.claimed_axis && !state.only_appends && readers[&state.memory.node()] > 1)
      refused_.insert(state.pair.slot);
  }
}

}  // namespace onnxfuse::runtime
