#include "cli/command.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace onnxfuse::cli {

void print(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

Json to_json(const StepReport& step) {
  return {{"kind", step.kind},
          {"schedule", step.schedule},
          {"nodes", step.nodes},
          {"bytes", step.bytes},
          {"operations", step.operations},
          {"implementations", step.implementations},
          {"notes", step.notes},
          {"factors", step.factors}};
}

std::string describe_device(const Session& session) {
  const std::vector<Component> found = devices();
  const auto device = std::ranges::find(found, session.device().name(), &Component::name);
  return fmt::format("{} ({})", device->name, device->detail);
}

}  // namespace onnxfuse::cli
