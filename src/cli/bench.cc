#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/command.h"

namespace onnxfuse::cli {
namespace {

/// Drawn only on a terminal, and erased at the end.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (filled_ >= 0) std::fputs("\r\033[K", stderr);
  }

  void show(double fraction, size_t runs) {
    const int filled = static_cast<int>(std::min(fraction, 1.0) * kWidth);
    if (!is_terminal_ || std::exchange(filled_, filled) == filled) return;
    fmt::print(stderr, "\r[{:#<{}}{:<{}}] {} runs", "", filled, "", kWidth - filled, runs);
  }

 private:
  static constexpr int kWidth = 40;

  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  int filled_ = -1;
};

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
  ValueFeeds feeds = make_feeds(session, flags);
  for (auto& [name, value] : feeds) {
    if (auto* tensor = std::get_if<Tensor>(&value)) *tensor = tensor->to(session.device());
  }
  const auto timed_run = [&] {
    const Stopwatch watch;
    session.run_values(feeds);
    session.synchronize();
    return watch.milliseconds();
  };
  const double first_result_ms = load_ms + timed_run();
  timed_run();  // On a GPU, this records the graph.

  std::vector<double> latencies;
  const Stopwatch total;
  {
    ProgressBar bar;
    for (double done = 0; done < 1;) {
      latencies.push_back(timed_run());
      done = flags.runs > 0 ? static_cast<double>(latencies.size()) / flags.runs
                            : total.milliseconds() / 1e3 / flags.seconds;
      bar.show(done, latencies.size());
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
