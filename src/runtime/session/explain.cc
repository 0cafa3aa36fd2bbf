#include "runtime/session/explain.h"

#include "compiler/compile.h"
#include "core/dtype.h"
#include "runtime/session/work.h"

namespace onnxfuse::runtime {

namespace {

std::string describe_origin(const Script& script, int origin) {
  const model::Node& node = script.nodes[origin];
  return fmt::format("{} ({})", printable(node.title()), printable(node.op_type));
}

// Packed operands are words, whose type says nothing of what is in them.
std::string describe_factors(const compiler::Step& step) {
  const auto* call = std::get_if<compiler::Call>(&step.work);
  const std::optional<int> bits = call != nullptr ? compiler::bits_of_codes(*call) : std::nullopt;
  if (!bits) return "";
  const DType left = call->inputs[0].type;
  const DType right = call->inputs[1].type;
  if (*bits > 0) return fmt::format("{} x {}-bit codes", name_of(left), *bits);
  return fmt::format("{} x {}", name_of(left),
                     name_of(kBytes.has(left)  ? DType::Int8
                             : is_float(right) ? right
                                               : left));
}

// With caches of its own, so that every stage is traced in the observer's sight.
void run_afresh(const Engine& engine, RunArguments arguments, const Observer& observer) {
  Engine fresh{
      engine.script,   engine.backend, engine.constants, false, engine.forced_implementations,
      engine.mask_slot};
  StageTable stages(engine.script, engine.script.output_slots);
  arguments.observer = &observer;
  run_stages(fresh, stages, std::move(arguments));
}

}  // namespace

std::vector<std::string> describe_origins(const Script& script, const compiler::Step& step) {
  std::vector<std::string> nodes;
  for (const int origin : step.origins) {
    if (origin != ir::Node::kNoOrigin) nodes.push_back(describe_origin(script, origin));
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
    stage.steps.push_back(
        {.kind = std::string(work.kind),
         .schedule = launch->schedule(),
         .nodes = describe_origins(script, step),
         .sources = launch->sources(),
         .bytes = work.bytes,
         .operations = work.operations,
         .implementations = {step.implementations.begin(), step.implementations.end()},
         .notes = step.notes,
         .factors = describe_factors(step)});
  }
  return stage;
}

Explanation explain(const Engine& engine, backend::Backend& subject, RunArguments arguments) {
  Explanation explanation{.nodes = engine.script.model_nodes};
  std::map<const Trace*, std::shared_ptr<backend::Executable>> unreported;
  const Observer observer{
      .traced =
          [&](const Trace& trace) {
            unreported[&trace] =
                std::make_shared<backend::Executable>(engine.compile(trace, subject));
          },
      .ran =
          [&](const StageEvent& event) {
            const Trace& trace = event.compiled.trace();
            const auto entry = unreported.extract(&trace);
            if (!entry) return;
            const backend::Binding binding(subject, entry.mapped(), event.sizes, event.alignments);
            explanation.stages.push_back(report_stage(engine.script, trace, binding, event.sizes));
          },
      .skips_last_stage = true};
  run_afresh(engine, std::move(arguments), observer);
  return explanation;
}

std::vector<Listing> explain_ir(const Engine& engine, const backend::Backend& subject,
                                RunArguments arguments, std::string_view after) {
  const std::vector<std::string_view> points = compiler::listing_names();
  if (!after.empty() && !contains(points, after))
    fail<InputError>("the compiler has no pass {}; use one of {}", quote(after),
                     join(points, ", "));
  std::vector<Listing> listings;
  int stage = 0;
  const auto keep = [&](int loop_depth, std::string_view point, std::string text) {
    if (after.empty() || point == after)
      listings.push_back({stage, loop_depth, std::string(point), std::move(text)});
  };
  const compiler::Listener listener{std::bind_front(describe_origin, std::cref(engine.script)),
                                    keep};
  const auto list = [&](const Trace& trace) {
    ++stage;
    engine.compile(trace, subject, &listener);
  };
  run_afresh(engine, std::move(arguments),
             {.traced = list, .ran = [](const StageEvent&) {}, .skips_last_stage = true});
  return listings;
}

}  // namespace onnxfuse::runtime
