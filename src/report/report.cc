#include "onnxfuse/report.h"

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse {

std::string ValueInfo::describe() const {
  const std::string type = fmt::format("{}{}", is_sequence ? "sequence of " : "", name_of(dtype));
  if (!shape) return type;
  return fmt::format("{}[{}]", type, join(*shape, ",", [](const Dimension& axis) {
                       if (axis.size) return std::to_string(*axis.size);
                       return axis.name.empty() ? "?" : printable(axis.name);
                     }));
}

std::vector<std::pair<const char*, int64_t>> Stats::fields() const {
  return {{"runs", runs},
          {"traces", traces},
          {"bindings", bindings},
          {"cache_hits", cache_hits},
          {"compilations", compilations},
          {"disk_cache_hits", disk_cache_hits},
          {"graph_replays", graph_replays},
          {"plans_held", plans_held},
          {"bindings_held", bindings_held},
          {"weight_bytes", weight_bytes},
          {"workspace_bytes", workspace_bytes},
          {"pool_bytes", pool_bytes},
          {"bytes_held", bytes_held()},
          {"skipped_tokens", skipped_tokens}};
}

std::vector<StepReport> Explanation::steps() const {
  std::vector<StepReport> all;
  for (const StageReport& stage : stages) all = concatenated(std::move(all), stage.steps);
  return all;
}

std::string Explanation::text(bool with_sources) const {
  std::string text = fmt::format("{} nodes became {} kernels\n", nodes, steps().size());
  int number = 0;
  for (int index = 0; index < length(stages); ++index) {
    const StageReport& stage = stages[index];
    text += fmt::format("\nstage {}: arena of {} bytes, {} guards\n", index + 1, stage.arena_bytes,
                        stage.guards);
    for (const StepReport& step : stage.steps) {
      text += fmt::format("{:5}  {}: {}", ++number, step.kind, step.schedule);
      if (!step.factors.empty()) text += fmt::format(" ({})", step.factors);
      text += step.implementations.empty()
                  ? "\n"
                  : fmt::format(" [{}]\n", join(step.implementations, ", "));
      if (!step.nodes.empty()) text += fmt::format("       {}\n", join(step.nodes, ", "));
      for (const std::string& note : step.notes) text += fmt::format("       {}\n", note);
      if (with_sources && !step.sources.empty())
        text += fmt::format("\n{}\n", join(step.sources, "\n"));
    }
    if (!stage.ending.empty()) text += fmt::format("the stage ends because {}\n", stage.ending);
  }
  return text;
}

}  // namespace onnxfuse
