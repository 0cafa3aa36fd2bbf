#include "runtime/profile.h"

#include <chrono>

#include "runtime/explain.h"
#include "runtime/roofline.h"

namespace onnxfuse::runtime {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostRuns = 21;
constexpr auto kPatience = std::chrono::seconds(2);

struct Samples {
  TimedStep step;
  DType type;                   // Of its arithmetic, as far as the roofline cares.
  std::vector<double> seconds;  // For each run.
};

DType type_of(const compiler::Step& step) {
  const auto* call = std::get_if<compiler::Call>(&step.work);
  const bool multiplies =
      call != nullptr && (call->epilogue || std::holds_alternative<ir::Attention>(call->primitive));
  return multiplies ? call->outputs[0].type : DType::Float32;
}

}  // namespace

Profile profile(Engine& engine, Route& route, const Options& options,
                const std::function<RunArguments()>& arguments) {
  std::vector<Samples> samples;
  std::map<const compiler::Step*, size_t> places;
  int run = 0;
  const auto record = [&](const StageEvent& event) {
    const backend::Binding& binding = *event.binding;
    const StageReport stage =
        report_stage(engine.script, event.specialization.trace(), binding, event.sizes);
    auto report = stage.steps.begin();
    for (size_t index = 0; index < binding.launches().size(); ++index) {
      if (!binding.launches()[index]) continue;
      const compiler::Step& step = binding.plan().steps[index];
      const auto [place, is_new] = places.try_emplace(&step, samples.size());
      Samples& own =
          is_new ? samples.emplace_back(Samples{{*report}, type_of(step)}) : samples[place->second];
      if (run == 0 && own.step.calls++ > 0) {
        own.step.bytes += report->bytes;
        own.step.operations += report->operations;
      }
      own.seconds.resize(run + 1);
      own.seconds[run] += event.step_seconds[index];
      ++report;
    }
  };
  const Onlooker onlooker{.ran = record, .times_steps = true};

  run_route(engine, route, arguments());
  for (const Clock::time_point start = Clock::now();
       run < kMostRuns && (run == 0 || Clock::now() < start + kPatience); ++run) {
    RunArguments watched = arguments();
    watched.onlooker = &onlooker;
    run_route(engine, route, std::move(watched));
  }

  Roofline roofline(options, engine.backend.device());
  Profile result{.device = engine.backend.device().name(),
                 .bytes_per_second = roofline.bytes_per_second(),
                 .operations_per_second = roofline.operations_per_second(DType::Float32)};
  for (auto& [step, type, seconds] : samples) {
    std::ranges::sort(seconds);
    step.seconds = seconds[seconds.size() / 2];
    const double peak = roofline.operations_per_second(type);
    step.roofline_seconds = std::max(static_cast<double>(step.bytes) / result.bytes_per_second,
                                     static_cast<double>(step.operations) / peak);
    result.operations_per_second = std::max(result.operations_per_second, peak);
    result.steps.push_back(std::move(step));
  }
  return result;
}

}  // namespace onnxfuse::runtime
