#include "runtime/explain.h"

#include "compiler/compile.h"
#include "runtime/work.h"

namespace onnxfuse::runtime {

std::vector<std::string> describe_origins(const Script& script, const compiler::Step& step) {
  std::vector<std::string> nodes;
  for (const int origin : step.origins) {
    if (origin == ir::Node::kNoOrigin) continue;
    const model::Node& node = script.nodes[origin];
    nodes.push_back(fmt::format("{} ({})", printable(node.title()), printable(node.op_type)));
  }
  return nodes;
}

StageReport report_stage(const Script& script, const Trace& trace, const backend::Binding& binding,
                         const ir::Sizes& sizes) {
  StageReport stage{.arena_bytes = binding.arena_bytes(),
                    .guards = trace.signature.tape.guard_count(),
                    .ending = trace.ending};
  for (size_t index = 0; index < binding.launches().size(); ++index) {
    const backend::LaunchPtr& launch = binding.launches()[index];
    if (!launch) continue;
    const compiler::Step& step = binding.plan().steps[index];
    const Work work = work_of(binding.plan(), step, sizes);
    stage.steps.push_back({.kind = std::string(work.kind),
                           .schedule = launch->schedule(),
                           .nodes = describe_origins(script, step),
                           .sources = launch->sources(),
                           .bytes = work.bytes,
                           .operations = work.operations});
  }
  return stage;
}

Explanation explain(const Engine& engine, backend::Backend& subject, RunArguments arguments) {
  Explanation explanation{.nodes = engine.script.model_nodes};
  std::map<const Trace*, std::shared_ptr<backend::Executable>> unreported;
  const Onlooker onlooker{
      .traced =
          [&](const Trace& trace) {
            unreported[&trace] =
                std::make_shared<backend::Executable>(std::make_shared<compiler::Plan>(
                    compiler::compile(trace.program, subject.target(), engine.constants)));
          },
      .ran =
          [&](const StageEvent& event) {
            const Trace& trace = event.specialization.trace();
            const auto entry = unreported.extract(&trace);
            if (!entry) return;
            const backend::Binding binding(subject, entry.mapped(), event.sizes, event.alignments);
            explanation.stages.push_back(report_stage(engine.script, trace, binding, event.sizes));
          },
      .skips_last_stage = true};

  // With caches of its own, so that every stage is traced in the onlooker's sight.
  Engine fresh{engine.script, engine.backend, engine.constants, false};
  Route route(engine.script, engine.script.output_slots);
  arguments.onlooker = &onlooker;
  run_route(fresh, route, std::move(arguments));
  return explanation;
}

}  // namespace onnxfuse::runtime
