#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/progress.h"

namespace onnxfuse::cli {
namespace {

int64_t peak_host_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace

ExitCode bench(const Flags& flags) {
  const Stopwatch loading;
  const Session session(flags.model, flags.options);
  const double load_ms = loading.milliseconds();
  Inputs inputs = make_inputs(session, flags);
  ValueFeeds& feeds = inputs.feeds;
  for (auto& [name, value] : feeds) {
    if (auto* tensor = std::get_if<Tensor>(&value)) *tensor = tensor->to(session.device());
  }
  const auto timed_run = [&] {
    const Stopwatch watch;
    session.run_values(feeds);
    session.synchronize();
    return watch.milliseconds();
  };
  const double first_result_ms = load_ms + inputs.advising(timed_run);
  timed_run();  // On a GPU, this records the graph.

  std::vector<double> latencies;
  const Stopwatch total;
  {
    ProgressLine line;
    for (double done = 0; done < 1;) {
      latencies.push_back(timed_run());
      done = flags.runs > 0 ? static_cast<double>(latencies.size()) / flags.runs
                            : total.milliseconds() / 1e3 / flags.seconds;
      if (ProgressLine::is_on_terminal()) line.show(done, fmt::format("{} runs", latencies.size()));
    }
  }
  const double throughput = static_cast<double>(latencies.size()) / total.milliseconds() * 1e3;
  std::ranges::sort(latencies);
  const auto percentile = [&](size_t rank) {
    return latencies[std::min(latencies.size() * rank / 100, latencies.size() - 1)];
  };
  const int64_t held = session.stats().bytes_held();

  if (flags.json) {
    print({{"device", session.device().name()},
           {"first_result_ms", first_result_ms},
           {"runs", latencies.size()},
           {"latency_ms",
            {{"min", percentile(0)},
             {"p50", percentile(50)},
             {"p90", percentile(90)},
             {"p99", percentile(99)},
             {"max", percentile(100)}}},
           {"runs_per_second", throughput},
           {"peak_host_bytes", peak_host_bytes()},
           {"device_bytes_held", held}});
    return kSuccess;
  }
  fmt::print("device        {}\nfirst result  {:.4g} ms\n", describe_device(session),
             first_result_ms);
  fmt::print("latency       min {:.4g}, p50 {:.4g}, p90 {:.4g}, p99 {:.4g}, max {:.4g} ms\n",
             percentile(0), percentile(50), percentile(90), percentile(99), percentile(100));
  fmt::print("throughput    {:.1f} runs a second, over {} runs\n", throughput, latencies.size());
  fmt::print("memory        {:.1f} MB at the process's peak; the session holds {:.1f} MB on {}\n",
             static_cast<double>(peak_host_bytes()) / 1e6, static_cast<double>(held) / 1e6,
             session.device().name());
  return kSuccess;
}

}  // namespace onnxfuse::cli
