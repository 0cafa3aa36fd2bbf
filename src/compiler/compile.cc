#include "compiler/compile.h"

#include <map>
#include <set>

#include "compiler/epilogue.h"
#include "compiler/fusion.h"
#include "compiler/passes.h"
#include "compiler/regions.h"
#include "compiler/scalarize.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;

bool is_empty(const Dims& shape) {
  return std::ranges::any_of(shape, [](Dim size) { return known_equal(size, 0); });
}

/// Makes a step of each group.
class Planner {
 public:
  Planner(const ir::Program& program, const Target& target, Constants& constants,
          Absorbed& absorbed)
      : target_(target),
        constants_(constants),
        absorbed_(absorbed),
        plan_{.inputs = program.inputs, .outputs = length(program.outputs)},
        placement_(program, constants, plan_.buffers),
        fusion_(fuse(program, placement_)),
        is_rounded_(find_rounded(program, fusion_.is_stored)) {
    for (const Node* node : program.live_nodes()) {
      if (const auto* result = node->as<ir::LoopResult>()) {
        loop_results_[{node->operands[0], result->index}] = node;
      }
    }
  }

  Plan run() && {
    for (Group& group : fusion_.groups) {
      const Node& first = *group[0].node;
      if (first.is<ir::Loop>()) {
        add_loop(first);
      } else if (is_call(first)) {
        add_call(first, {placement_.of(first)});
      } else if (!is_assembled(first) && !first.is<ir::LoopResult>() && !is_empty(first.shape)) {
        add_kernel(group);
      }
    }
    attach_epilogues(plan_, target_);
    return std::move(plan_);
  }

 private:
  void add_kernel(Group& group) {
    for (Member& member : group) {
      if (fusion_.is_stored[member.node->id]) member.destination = placement_.of(*member.node);
    }
    const auto locate = [&](const Node& node) -> std::optional<Region> {
      if (!fusion_.is_anchor[node.id] && !node.is<ir::Input, ir::Constant, ir::Literal>())
        return {};
      return placement_.of(node);
    };
    auto built = build_kernel(group, {locate, is_rounded_});
    if (!built) internal_error("a fused group makes no kernel");
    auto& [kernel, origins] = *built;
    if (!kernel.code.empty()) plan_.steps.push_back({std::move(kernel), std::move(origins)});
  }

  void add_call(const Node& node, std::vector<Region> outputs,
                std::shared_ptr<const Plan> body = nullptr) {
    std::vector<Region> inputs = map_to_vector(node.operands, [&](const Node* operand) {
      return *region_of(*operand, placement_.of(base_of(*operand)));
    });
    std::set<int> origins(absorbed_[node.origin].begin(), absorbed_[node.origin].end());
    origins.insert(node.origin);
    plan_.steps.push_back(
        {Call{node.primitive, std::move(inputs), std::move(outputs), {}, std::move(body)},
         {origins.begin(), origins.end()}});
  }

  void add_loop(const Node& node) {
    const ir::Loop& loop = *node.as<ir::Loop>();
    const std::vector<const Node*>& produced = loop.body->outputs;
    std::vector<Region> outputs;
    for (int index = 0; index < length(produced); ++index) {
      const Dims& shape = produced[index]->shape;
      const auto result = loop_results_.find({&node, index});
      outputs.push_back(result != loop_results_.end()
                            ? placement_.of(*result->second)
                            : placement_.temporary(
                                  produced[index]->type,
                                  index < loop.states ? shape : concatenated({loop.trips}, shape)));
    }
    for (int state = 0; state < loop.states; ++state) {
      outputs.push_back(placement_.temporary(produced[state]->type, produced[state]->shape));
    }
    add_call(node, std::move(outputs),
             std::make_shared<Plan>(compile(*loop.body, target_, constants_)));
  }

  const Target& target_;
  Constants& constants_;
  Absorbed& absorbed_;
  Plan plan_;
  Placement placement_;
  Fusion fusion_;
  std::vector<bool> is_rounded_;
  std::map<std::pair<const Node*, int>, const Node*> loop_results_;
};

}  // namespace

Plan compile(const ir::Program& program, const Target& target, Constants& constants) {
  constants.prune();
  Absorbed absorbed;
  std::vector<WeightPtr> folded;
  ir::Program simple = match_attention(program, target, absorbed);
  if (target.precision) simple = lower_precision(simple, *target.precision);
  simple = fold_constants(sink_transposes(shape_byte_products(simple, target)), constants, folded);
  // Our own GEMM fuses whatever follows it, and merged weights would be a second copy beside it.
  simple =
      fold_constants(target.has_own_gemm ? pack_quantized(simple) : merge_layers(simple, absorbed),
                     constants, folded);
  simple = fold_constants(shape_products(simple, target), constants, folded);
  // Copies of weights are constants too.
  simple = fold_constants(insert_copies(simple, target), constants, folded);
  Plan plan = Planner(simple, target, constants, absorbed).run();
  plan.folded = std::move(folded);
  return plan;
}

}  // namespace onnxfuse::compiler
