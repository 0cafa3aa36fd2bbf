#include "compiler/fusion/anchors.h"

#include <ranges>

#include "compiler/plan/regions.h"
#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;

// About the arithmetic that hides behind the memory traffic of one element.
constexpr int kFreeCost = 8;

// Bounds on what one anchor inlines, which keep compile time and recursion in check.
constexpr int kMostNodes = 400;
constexpr int kMostLoads = 64;

bool is_source(const Node& node) { return node.is<ir::Input, ir::Constant, ir::Literal>(); }

std::vector<const Node*> distinct_operands(const Node& node) {
  std::vector<const Node*> operands = node.operands;
  std::ranges::sort(operands, {}, &Node::id);
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  return operands;
}

// Whether computing the node reads elements of its first operand more than once.
bool repeats_operand(const Node& node) {
  return node.is<ir::View, ir::Gather>() &&
         ir::estimate(node.shape) > ir::estimate(node.operand(0).shape);
}

bool has_overlapping_windows(const Node& node) {
  const auto* view = node.as<ir::View>();
  return view != nullptr && repeats_operand(node) &&
         std::ranges::any_of(view->axes, [&](const ir::View::Axis& axis) {
           return axis.source != ir::View::kBroadcast &&
                  std::ranges::count(view->axes, axis.source, &ir::View::Axis::source) > 1;
         });
}

// Bytes, less a zero point and times a scale.
bool is_dequantization(const Node& node) {
  const Node* x = &node;
  for (const ir::Op op : {ir::Op::Mul, ir::Op::Sub}) {
    if (x->is(op) && uniform_value(x->operand(1))) x = x->operands[0];
  }
  return x->is(ir::Op::Cast) && is_float(x->type) && size_of(x->operand(0).type) == 1 &&
         x->operand(0).type != DType::Bool;
}

// Storing one of these would cost more than storing its operand, and save next to nothing.
bool is_transparent(const Node& node) {
  const bool is_conversion = node.is(ir::Op::Promote) || node.is(ir::Op::Cast);
  return node.is<ir::View, ir::Reshape, ir::Pad, ir::Iota>() || is_dequantization(node) ||
         (is_conversion && size_of(node.type) > size_of(node.operand(0).type));
}

std::vector<bool> required_anchors(const ir::Program& program,
                                   const std::vector<const Node*>& nodes) {
  std::vector<bool> is_anchor(program.nodes.size());
  for (const Node* output : program.outputs) is_anchor[output->id] = true;
  for (const Node* node : nodes) {
    if (is_call(*node) || is_assembled(*node) || node->is<ir::Reduce, ir::Copy, ir::LoopResult>()) {
      is_anchor[node->id] = true;
    }
    if (!is_call(*node)) continue;
    for (const Node* operand : arrays_of(*node)) {
      const Node& base = base_of(*operand);
      if (!is_source(base)) is_anchor[base.id] = true;
    }
  }
  return is_anchor;
}

// What calls compute for themselves, given the anchors that are required.
std::vector<bool> find_programs(const std::vector<const Node*>& nodes,
                                const std::vector<bool>& is_anchor) {
  std::vector<bool> is_in_program(is_anchor.size());
  for (const Node* node : nodes | std::views::reverse) {
    const bool is_inlined = is_in_program[node->id] && !is_anchor[node->id];
    for (const Node* operand : is_inlined ? node->operands : programs_of(*node))
      is_in_program[operand->id] = true;
  }
  return is_in_program;
}

/// What computing one element takes, with everything inlined that need not be an anchor.
struct Effort {
  int cost = 0;
  int streams = 0;  // Loads that are not broadcast.
};

std::vector<Effort> estimate_effort(const std::vector<const Node*>& nodes,
                                    const std::vector<bool>& is_anchor) {
  constexpr int kPlenty = 1 << 10;
  std::vector<Effort> efforts(is_anchor.size());
  for (const Node* node : nodes) {
    Effort& effort = efforts[node->id];
    if (is_anchor[node->id] || node->is<ir::Input, ir::Constant>()) {
      effort.streams = 1;
      continue;
    }
    // A costly operand that is repeated becomes an anchor, and a broadcast stays in the cache.
    if (node->is<ir::View>() && repeats_operand(*node)) continue;
    if (const auto* map = node->as<ir::Map>()) effort.cost = traits(map->op).cost;
    if (node->is<ir::Concat>()) effort.cost = length(node->operands);
    for (const Node* operand : distinct_operands(*node)) {
      effort.cost = std::min(effort.cost + efforts[operand->id].cost, kPlenty);
      effort.streams = std::min(effort.streams + efforts[operand->id].streams, kPlenty);
    }
  }
  return efforts;
}

/// How often the elements of a value are asked for.
struct Demand {
  static constexpr int kNobody = -1;

  int reader = kNobody;  // The nearest consumer that has positions of its own.
  bool is_repeated = false;
  bool is_windowed = false;

  void merge(Demand other) {
    is_repeated |= other.is_repeated || (reader != kNobody && reader != other.reader);
    is_windowed |= other.is_windowed;
    reader = other.reader;
  }
};

void anchor_shared_work(const std::vector<const Node*>& nodes,
                        const std::vector<bool>& is_in_program, std::vector<bool>& is_anchor) {
  const std::vector<Effort> efforts = estimate_effort(nodes, is_anchor);
  std::vector<Demand> demands(is_anchor.size());
  for (const Node* node : nodes | std::views::reverse) {
    Demand demand = demands[node->id];
    const auto [cost, streams] = efforts[node->id];
    const bool is_worth_storing = (demand.is_repeated && (cost > kFreeCost || streams > 1)) ||
                                  (demand.is_windowed && cost > 0 && streams > 0);
    if (is_worth_storing && !is_source(*node) && !is_transparent(*node) && !is_in_program[node->id])
      is_anchor[node->id] = true;

    if (is_anchor[node->id]) demand = {};
    if (is_anchor[node->id] || !node->is<ir::Map>()) demand.reader = node->id;
    for (int i = 0; i < length(node->operands); ++i) {
      Demand passed = demand;
      passed.is_repeated |= i == 0 && repeats_operand(*node);
      passed.is_windowed |= has_overlapping_windows(*node);
      demands[node->operand(i).id].merge(passed);
    }
  }
}

// Codes are a quarter the size of the sums that they come from, so it is they that wait in memory
// for a reader that has another product's epilogue to run. What must wait for its own range is
// finished first, for the epilogue may then find that too.
void anchor_requantized_products(const std::vector<const Node*>& nodes,
                                 const std::vector<bool>& is_in_program,
                                 std::vector<bool>& is_anchor) {
  std::vector<bool> reads_product(is_anchor.size());
  for (const Node* node : nodes) {
    const bool is_inlined = !is_anchor[node->id] && node->is<ir::Map, ir::View, ir::Reshape>();
    const bool passes_on = is_inlined && std::ranges::any_of(node->operands, [&](const Node* x) {
                             return reads_product[x->id];
                           });
    if (is_overall_extreme(*node)) {
      const Node& ranged = base_of(node->operand(0));
      if (reads_product[ranged.id] && ranged.type == DType::Float32) is_anchor[ranged.id] = true;
    }
    if (passes_on && is_cast_to_bytes(*node) && !is_in_program[node->id]) {
      is_anchor[node->id] = true;
    } else {
      reads_product[node->id] = passes_on || node->is<ir::MatMul, ir::Conv>();
    }
  }
}

// A program shares much between its branches and is costly to store, so only its depth is bounded.
void bound_inlining(const std::vector<const Node*>& nodes, const std::vector<bool>& is_in_program,
                    std::vector<bool>& is_anchor) {
  std::vector<int> sizes(is_anchor.size(), 1);
  std::vector<int> loads(is_anchor.size());
  std::vector<bool> needs_products(is_anchor.size());
  for (const Node* node : nodes) {
    needs_products[node->id] = node->is<ir::Products>();
    if (!is_anchor[node->id]) {
      for (const Node* operand : distinct_operands(*node)) {
        const bool adds = !is_in_program[node->id];
        sizes[node->id] =
            std::max(sizes[node->id], sizes[operand->id] + (adds ? sizes[node->id] : 1));
        loads[node->id] =
            std::max(loads[node->id], loads[operand->id] + (adds ? loads[node->id] : 0));
        if (needs_products[operand->id]) needs_products[node->id] = true;
      }
      is_anchor[node->id] = !needs_products[node->id] &&
                            (sizes[node->id] > kMostNodes || loads[node->id] >= kMostLoads);
    }
    if (is_anchor[node->id] || needs_products[node->id] || node->is<ir::Input, ir::Constant>()) {
      sizes[node->id] = loads[node->id] = 1;
    }
  }
}

}  // namespace

std::vector<bool> choose_anchors(const ir::Program& program) {
  const std::vector<const Node*> nodes = program.live_nodes();
  std::vector<bool> is_anchor = required_anchors(program, nodes);
  const std::vector<bool> is_in_program = find_programs(nodes, is_anchor);
  anchor_requantized_products(nodes, is_in_program, is_anchor);
  anchor_shared_work(nodes, is_in_program, is_anchor);
  bound_inlining(nodes, is_in_program, is_anchor);
  return is_anchor;
}

}  // namespace onnxfuse::compiler
