#include "runtime/explain.h"

#include "backend/space.h"
#include "compiler/compile.h"

namespace onnxfuse::runtime {
namespace {

using compiler::Call;
using compiler::Instruction;
using compiler::Kernel;

void add_work(const Kernel& kernel, const ir::Sizes& sizes, StepReport& report) {
  const backend::Space space(kernel, sizes);
  // Several accesses to one buffer mostly meet in the cache.
  std::map<int, double> footprints;
  for (int access = 0; access < length(kernel.accesses); ++access) {
    double& footprint = footprints[kernel.accesses[access].buffer];
    footprint = std::max(footprint, space.footprint(kernel, access));
  }
  for (const auto& [buffer, bytes] : footprints)
    report.bytes += buffer >= 0 ? static_cast<int64_t>(bytes) : 0;
  const compiler::Passes passes(kernel);
  for (int i = 0; i < length(kernel.code); ++i) {
    const Instruction::Kind kind = kernel.code[i].kind;
    if (kind != Instruction::Kind::Map && kind != Instruction::Kind::Reduce) continue;
    const bool sweeps = passes.sweeps[i] || kind == Instruction::Kind::Reduce;
    report.operations += space.size(false) * (sweeps ? space.size(true) : 1);
  }
}

int64_t distinct_bytes(const compiler::Region& region, const ir::Sizes& sizes) {
  auto bytes = static_cast<int64_t>(size_of(region.type));
  for (size_t axis = 0; axis < region.shape.size(); ++axis) {
    if (sizes(region.strides[axis]) != 0) bytes *= sizes(region.shape[axis]);
  }
  return bytes;
}

StepReport report_work(const compiler::Step& step, const ir::Sizes& sizes);

void add_work(const Call& call, const ir::Sizes& sizes, StepReport& report) {
  if (call.body) {
    report.kind = "loop";
    const int64_t trips = sizes(std::get<ir::Loop>(call.primitive).trips);
    for (const compiler::Step& step : call.body->steps) {
      const StepReport once = report_work(step, sizes);
      report.bytes += trips * once.bytes;
      report.operations += trips * once.operations;
    }
    return;
  }
  for (const compiler::Region& input : call.inputs) report.bytes += distinct_bytes(input, sizes);
  if (call.epilogue) add_work(*call.epilogue, sizes, report);
  if (!call.epilogue) report.bytes += distinct_bytes(call.outputs[0], sizes);

  const auto shape = [&](int input) { return sizes(call.inputs[input].shape); };
  const int64_t results = product_of(sizes(call.outputs[0].shape));
  using Work = std::pair<const char*, int64_t>;
  const auto [kind, operations] = std::visit(
      Overloaded{[&](const ir::MatMul&) {
                   const int fields = call.inputs[0].type == DType::Int32 ? 4 : 1;
                   return Work("matmul", 2 * results * shape(0).back() * fields);
                 },
                 [&](const ir::Conv&) {
                   return Work("convolution", 2 * results * (product_of(shape(1)) / shape(1)[0]));
                 },
                 [&](const ir::Attention&) {
                   return Work("attention", 2 * (product_of(shape(0)) + results) * shape(1)[2]);
                 },
                 [&](const ir::Scatter&) { return Work("scatter", product_of(shape(2))); },
                 [&](const ir::Scan&) { return Work("scan", results); },
                 [&](const auto&) { return Work("sort", product_of(shape(0))); }},
      call.primitive);
  report.kind = kind;
  report.operations += operations;
}

StepReport report_work(const compiler::Step& step, const ir::Sizes& sizes) {
  StepReport report;
  if (const auto* kernel = std::get_if<Kernel>(&step.work)) {
    report.kind = kernel->has_reduction() ? "reduction" : "pointwise";
  }
  std::visit([&](const auto& work) { add_work(work, sizes, report); }, step.work);
  return report;
}

}  // namespace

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
    StepReport& report = stage.steps.emplace_back(report_work(step, sizes));
    report.schedule = launch->schedule();
    report.sources = launch->sources();
    report.nodes = describe_origins(script, step);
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
