#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"

namespace onnxfuse::cli {

namespace {

void print_listings(const std::vector<Listing>& listings, const std::string& device,
                    const Flags& flags) {
  Json entries = Json::array();
  for (const std::string* last = nullptr; const auto& [stage, loop_depth, after, text] : listings) {
    entries.push_back(
        {{"stage", stage}, {"loop_depth", loop_depth}, {"after", after}, {"text", text}});
    if (flags.json) continue;
    const bool is_unchanged = flags.after_pass.empty() && last != nullptr && *last == text;
    fmt::print("{}on {}, stage {}{}, {}{}\n{}", last == nullptr ? "" : "\n", device, stage,
               loop_depth > 0 ? ", a loop's body" : "", after, is_unchanged ? ": no change" : "",
               is_unchanged ? "" : text);
    last = &text;
  }
  if (flags.json) print({{"device", device}, {"listings", entries}});
}

}  // namespace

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
  if (flags.with_ir) {
    const auto list = [&] { return session.explain_ir(inputs.feeds, device, flags.after_pass); };
    print_listings(inputs.advising(list), name, flags);
    return kSuccess;
  }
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
