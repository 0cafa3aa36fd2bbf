// A model as one flat list of statements. Functions are expanded, subgraphs become jumps, and names
// become numbered slots, so that a stage can end, and the next begin, at any statement.
#pragma once

#include <variant>

#include "ops/operator.h"
#include "ops/state.h"

namespace onnxfuse::runtime {

inline constexpr int kNoSlot = -1;

using Slots = std::vector<int>;

struct Operate {
  const ops::Operator* row;
  Slots inputs;
  Slots outputs;
  std::vector<ops::MaybeType> output_types;

  /// If it depends on initializers alone. It is then lowered in whichever stage needs it, rather
  /// than computed by one and handed to the next.
  bool is_constant = false;
};

/// The start of an If.
struct Branch {
  int condition;
  int otherwise;  // Where to go if it is false.
  int end;
  Slots outputs;
};

/// The end of either branch of an If.
struct Join {
  Slots from;
  Slots to;
  int next;
};

/// Laid out as `Enter`, `Test`, the body, `Repeat`.
struct Loop {
  int enter;
  int repeat;

  int limit;  // Or `kNoSlot`, as may be the two conditions that follow.
  int first_condition;
  int next_condition;
  Slots first_states;
  Slots next_states;
  Slots slices;

  // Carried from trip to trip.
  int counter;
  int condition;
  Slots states;
  Slots stacks;

  Slots outputs;  // The last states, then the stacks.
  std::vector<ValueInfo> slice_infos;
  bool keeps_sequences = false;  // Whether the stacks stay sequences.

  int test() const { return enter + 1; }
  int end() const { return repeat + 1; }
};

struct LoopMark {
  enum class Kind : uint8_t { Enter, Test, Repeat };
  Kind kind;
  int loop;
};

struct Statement {
  std::variant<Operate, Branch, Join, LoopMark> action;
  int origin;
};

struct Slot {
  ops::MaybeType type;
  int defined_at = -1;  // The first statement that sets it.
  WeightPtr weight;     // Of an initializer.
  bool is_constant = false;
  bool is_carried = false;  // By a loop.
};

struct Script {
  /// Checks every node, and throws with every problem listed.
  explicit Script(const model::Model& model);

  /// The values whose memory a caller may also give for the one in `slot`.
  std::span<const int> pasts_of(int slot) const {
    const int statement = slots[slot].defined_at;
    const auto* operate =
        statement < 0 ? nullptr : std::get_if<Operate>(&statements[statement].action);
    if (operate == nullptr || !ops::carries_state(*operate->row)) return {};
    return operate->inputs;
  }

  std::vector<Statement> statements;
  std::vector<Slot> slots;
  std::vector<Loop> loops;
  std::vector<model::Node> nodes;  // By origin.
  int64_t model_nodes = 0;         // Not counting those made here.
  bool has_randomness = false;

  std::vector<ValueInfo> inputs;  // Those that must be fed.
  std::vector<ValueInfo> defaults;
  Slots input_slots;  // Of both, in that order.
  std::vector<ValueInfo> outputs;
  Slots output_slots;
  std::vector<NodeOutput> node_outputs;
  Slots node_output_slots;
  bool has_exact_shapes = true;
};

}  // namespace onnxfuse::runtime
