#include "onnxfuse/profile.h"

#include <nlohmann/json.hpp>

#include "core/fail.h"

namespace onnxfuse {

double Profile::seconds() const {
  double total = 0;
  for (const TimedStep& step : steps) total += step.seconds;
  return total;
}

std::vector<TimedStep> Profile::worst_first() const {
  std::vector<TimedStep> sorted = steps;
  std::ranges::stable_sort(
      sorted, {}, [](const TimedStep& step) { return step.roofline_seconds - step.seconds; });
  return sorted;
}

std::string Profile::text() const {
  std::string text = fmt::format(
      "on {}, {} kernels take {:.3g} ms; the roofline is {:.0f} GB/s and {:.0f} GFLOP/s\n\n",
      device, steps.size(), seconds() * 1e3, bytes_per_second / 1e9, operations_per_second / 1e9);
  text += "        us   time        MB     MFLOP  roofline  kernel\n";
  for (const TimedStep& step : worst_first()) {
    text += fmt::format("{:10.1f} {:5.1f}% {:9.3f} {:9.3f} {:8.0f}%  {}: {}\n{:48}{}\n",
                        step.seconds * 1e6, 100 * step.seconds / seconds(),
                        static_cast<double>(step.bytes) / 1e6,
                        static_cast<double>(step.operations) / 1e6, 100 * step.roofline_share(),
                        step.kind, step.schedule, "", join(step.nodes, ", "));
  }
  return text;
}

std::string Profile::trace() const {
  nlohmann::json events = nlohmann::json::array();
  double elapsed = 0;
  for (const TimedStep& step : steps) {
    events.push_back({{"name", step.nodes.empty() ? step.kind : step.nodes.back()},
                      {"cat", step.kind},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", std::exchange(elapsed, elapsed + step.seconds) * 1e6},
                      {"dur", step.seconds * 1e6},
                      {"args",
                       {{"nodes", step.nodes},
                        {"schedule", step.schedule},
                        {"bytes", step.bytes},
                        {"operations", step.operations},
                        {"roofline_share", step.roofline_share()}}}});
  }
  return nlohmann::json{{"traceEvents", events}}.dump();
}

}  // namespace onnxfuse
