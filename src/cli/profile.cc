#include <fmt/core.h>

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/command.h"

namespace onnxfuse::cli {
namespace {

void write_file(const std::string& path, const std::string& content) {
  if (!(std::ofstream(path, std::ios::binary) << content).flush()) {
    throw InputError(fmt::format("cannot write {:?}: {}", path, std::strerror(errno)));
  }
}

}  // namespace

ExitCode profile(const Flags& flags) {
  const Session session(flags.model, flags.options);
  const Inputs inputs = make_inputs(session, flags);
  const Profile result = inputs.advising([&] { return session.profile(inputs.feeds); });
  if (!flags.trace_file.empty()) write_file(flags.trace_file, result.trace());
  if (!flags.html_file.empty()) write_file(flags.html_file, result.html());
  if (!flags.json) {
    fmt::print("{}", result.text());
    return kSuccess;
  }
  Json steps = Json::array();
  for (const TimedStep& step : result.worst_first()) {
    steps.emplace_back(to_json(step))
        .update({{"calls", step.calls},
                 {"seconds", step.seconds},
                 {"roofline_share", step.roofline_share()}});
  }
  print({{"device", result.device},
         {"seconds", result.seconds()},
         {"bytes_per_second", result.bytes_per_second},
         {"operations_per_second", result.operations_per_second},
         {"steps", steps}});
  return kSuccess;
}

}  // namespace onnxfuse::cli
