#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"

namespace onnxfuse::cli {

ExitCode explain(const Flags& flags) {
  // The plan for a GPU can be made without one. Only a GPU's kernels have source.
  const std::string& asked = flags.options.device;
  const std::string device = asked != "auto" ? asked : flags.with_source ? "cuda" : "";
  Options options = flags.options;
  if (!device.empty()) options.device = "cpu";
  const Session session(flags.model, options);
  const std::string name = device.empty()              ? session.device().name()
                           : device.starts_with("sm_") ? device
                                                       : Device::parse(device).name();
  const Inputs inputs = make_inputs(session, flags);
  const Explanation explanation =
      inputs.advising([&] { return session.explain(inputs.feeds, device); });
  if (!flags.json) {
    fmt::print("on {}, {}", name, explanation.text(flags.with_source));
    return kSuccess;
  }

  Json stages = Json::array();
  for (const StageReport& stage : explanation.stages) {
    Json steps = Json::array();
    for (const StepReport& step : stage.steps) {
      steps.push_back(to_json(step));
      if (flags.with_source) steps.back()["sources"] = step.sources;
    }
    stages.push_back({{"arena_bytes", stage.arena_bytes},
                      {"guards", stage.guards},
                      {"ending", stage.ending},
                      {"steps", steps}});
  }
  print({{"device", name}, {"nodes", explanation.nodes}, {"stages", stages}});
  return kSuccess;
}

}  // namespace onnxfuse::cli
