#include "compiler/planner.h"

#include <map>
#include <set>

#include "compiler/fusion/epilogue.h"
#include "compiler/fusion/extremes.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/producers.h"
#include "compiler/fusion/scalarize.h"
#include "compiler/fusion/scattered_stores.h"
#include "compiler/plan/regions.h"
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
  Planner(const ir::Program& program, const Context& context, const CompileBody& compile_body)
      : context_(context),
        compile_body_(compile_body),
        plan_{.inputs = program.inputs, .outputs = length(program.outputs)},
        placement_(program, context.constants, plan_.buffers),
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
    attach_epilogues(plan_, context_.target);
    find_extremes_in_epilogues(plan_, context_.target);
    attach_producers(plan_, context_.target);
    if (context_.target.scatters_in_kernels) fuse_scatters(plan_);
    note_padding();
    for (Step& step : plan_.steps) note_floats(step);
    plan_.folded = context_.folded;
    plan_.packed = context_.packed;
    return std::move(plan_);
  }

 private:
  // On the last step that comes from the origin. A mere view has none, and is noted on the very
  // last.
  void note_padding() {
    for (const auto& [origin, reason] : context_.unpacked) {
      const auto comes_from = [&](const Step& step) { return contains(step.origins, origin); };
      auto step = std::find_if(plan_.steps.rbegin(), plan_.steps.rend(), comes_from);
      if (step == plan_.steps.rend()) step = plan_.steps.rbegin();
      if (step != plan_.steps.rend())
        intern(step->notes, fmt::format("padding is not skipped here, because {}", reason));
    }
  }

  void note_floats(Step& step) const {
    const auto* call = std::get_if<Call>(&step.work);
    const bool takes_codes = call != nullptr && bits_of_codes(*call) > 0;
    for (const int origin : step.implementations.empty() ? std::vector<int>{} : step.origins) {
      const auto found = context_.in_floats.find(origin);
      if (found == context_.in_floats.end()) continue;
      if (!found->second.empty()) {
        intern(step.notes, fmt::format("this multiplies floats, because {}", found->second));
      } else if (!takes_codes) {
        intern(step.notes, std::string("its weights are dequantised first, because they are few, "
                                       "or no kernel takes their codes with rows of floats"));
      }
    }
  }

  KernelSources sources() {
    const auto locate = [this](const Node& node) -> std::optional<Region> {
      if (!fusion_.is_anchor[node.id] && !node.is<ir::Input, ir::Constant, ir::Literal>())
        return {};
      return placement_.of(node);
    };
    return {locate, is_rounded_};
  }

  void add_kernel(Group& group) {
    for (Member& member : group) {
      if (fusion_.is_stored[member.node->id]) member.destination = placement_.of(*member.node);
    }
    auto built = build_kernel(group, sources());
    if (!built) internal_error("a fused group makes no kernel");
    auto& [kernel, origins] = *built;
    if (kernel.code.empty()) return;
    std::vector<std::string_view> rows;
    if (kernel.has_reduction()) rows = decomposers_of(origins);
    // A reduction that stands for a call has absorbed what the call had.
    if (!rows.empty()) origins = context_.with_absorbed(origins);
    plan_.steps.push_back({std::move(kernel), std::move(origins), std::move(rows)});
  }

  std::vector<std::string_view> decomposers_of(const std::vector<int>& origins) const {
    std::vector<std::string_view> rows;
    for (const int origin : origins) {
      const auto found = context_.decomposed.find(origin);
      if (found == context_.decomposed.end()) continue;
      for (const std::string_view row : found->second) intern(rows, row);
    }
    return rows;
  }

  void add_call(const Node& node, std::vector<Region> outputs,
                std::shared_ptr<const Plan> body = nullptr) {
    std::vector<Region> inputs = map_to_vector(arrays_of(node), [&](const Node* operand) {
      return *region_of(*operand, placement_.of(base_of(*operand)));
    });
    std::vector<std::string_view> rows;
    if (kind_of(node.primitive))
      rows = concatenated(decomposers_of({node.origin}), {implementation_of(node.primitive)});
    Call call{node.primitive, std::move(inputs), std::move(outputs), {}, std::move(body)};
    std::vector<int> origins = context_.origins_of(node);
    for (int index = 0; const Node* program : programs_of(node)) {
      auto [kernel, inlined] = build_program(*program, sources());
      call.programs.emplace(node.as<ir::Attention>()->programs[index++], std::move(kernel));
      origins = context_.with_absorbed(concatenated(origins, inlined));
    }
    std::vector<std::string> notes;
    if (const auto reason = context_.unmatched.find(node.origin);
        reason != context_.unmatched.end())
      notes.push_back("this is not fused as attention, because " + reason->second);
    plan_.steps.push_back({std::move(call), std::move(origins), std::move(rows), std::move(notes)});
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
    add_call(node, std::move(outputs), std::make_shared<Plan>(compile_body_(*loop.body)));
  }

  const Context& context_;
  const CompileBody& compile_body_;
  Plan plan_;
  Placement placement_;
  Fusion fusion_;
  std::vector<bool> is_rounded_;
  std::map<std::pair<const Node*, int>, const Node*> loop_results_;
};

}  // namespace

Plan make_plan(const ir::Program& program, const Context& context,
               const CompileBody& compile_body) {
  return Planner(program, context, compile_body).run();
}

}  // namespace onnxfuse::compiler
