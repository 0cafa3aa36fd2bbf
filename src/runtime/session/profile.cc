#include "runtime/session/profile.h"

#include <chrono>

#include "runtime/session/explain.h"
#include "runtime/session/roofline.h"
#include "runtime/session/work.h"

namespace onnxfuse::runtime {
namespace {

constexpr int kMostRuns = 21;
constexpr auto kPatience = std::chrono::seconds(2);

struct Samples {
  TimedStep step;
  Work work;                    // Of its first call.
  std::vector<double> seconds;  // For each run.
};

std::vector<Samples> sample(SessionCore& session, const ValueFeeds& feeds,
                            const RunOptions& options) {
  using Clock = std::chrono::steady_clock;
  std::vector<Samples> samples;
  std::map<const compiler::Step*, size_t> places;
  int run = 0;
  const auto record = [&](const StageEvent& event) {
    const backend::Binding& binding = *event.binding;
    const StageReport stage =
        report_stage(session.script(), event.compiled.trace(), binding, event.sizes);
    auto report = stage.steps.begin();
    for (size_t index = 0; index < binding.launches().size(); ++index) {
      if (!binding.launches()[index]) continue;
      const compiler::Step& step = binding.plan().steps[index];
      const auto [place, is_new] = places.try_emplace(&step, samples.size());
      if (is_new) samples.push_back({{*report}, work_of(binding.plan(), step, event.sizes)});
      Samples& own = samples[place->second];
      if (run == 0 && own.step.calls++ > 0) {
        own.step.bytes += report->bytes;
        own.step.operations += report->operations;
      }
      own.seconds.resize(run + 1);
      own.seconds[run] += event.step_seconds[index];
      ++report;
    }
  };

  session.run(feeds, options);
  for (const Clock::time_point start = Clock::now();
       run < kMostRuns && (run == 0 || Clock::now() < start + kPatience); ++run) {
    session.watch(feeds, options, {.ran = record, .times_steps = true});
  }
  return samples;
}

}  // namespace

Profile profile(SessionCore& session, const ValueFeeds& feeds, const RunOptions& options) {
  if (session.options().device == "reference")
    fail<InputError>("the reference evaluator has no kernels to profile");
  std::vector<Samples> samples = sample(session, feeds, options);

  const Device device = session.backend().device();
  Roofline roofline(session.options(), device);
  Profile result{.device = device.name(),
                 .bytes_per_second = roofline.bytes_per_second(INT64_MAX),
                 .operations_per_second = roofline.operations_per_second(DType::Float32)};
  for (auto& [step, work, seconds] : samples) {
    std::ranges::sort(seconds);
    step.seconds = seconds[seconds.size() / 2];
    const double peak = roofline.operations_per_second(work.type);
    const double bound =
        std::max(static_cast<double>(step.bytes) / roofline.bytes_per_second(work.working_set),
                 static_cast<double>(step.operations) / peak);
    step.roofline_seconds = std::min(bound, step.seconds);
    result.operations_per_second = std::max(result.operations_per_second, peak);
    result.steps.push_back(std::move(step));
  }
  return result;
}

}  // namespace onnxfuse::runtime
