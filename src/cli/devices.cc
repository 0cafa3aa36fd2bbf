#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"

namespace onnxfuse::cli {

ExitCode list_devices(const Flags& flags) {
  Json json;
  for (const auto& [kind, components] :
       {std::pair("devices", devices()), std::pair("libraries", libraries())}) {
    json[kind] = Json::array();
    for (const auto& [name, available, detail] : components) {
      json[kind].push_back({{"name", name}, {"available", available}, {"detail", detail}});
      if (!flags.json) fmt::print("{:10}{}{}\n", name, available ? "" : "not available: ", detail);
    }
  }
  if (flags.json) print(json);
  return kSuccess;
}

}  // namespace onnxfuse::cli
