#include <fmt/format.h>

#include <algorithm>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/command.h"
#include "cli/compare.h"

namespace onnxfuse::cli {
namespace {

struct Result {
  std::string name;
  Tensor tensor;
};

// With each tensor of a sequence on its own.
std::vector<Result> flatten(const Session& session, const std::vector<Value>& values) {
  std::vector<Result> results;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& name = session.outputs()[i].name;
    if (const auto* tensor = std::get_if<Tensor>(&values[i])) results.push_back({name, *tensor});
    const auto* sequence = std::get_if<Sequence>(&values[i]);
    for (size_t j = 0; sequence != nullptr && j < sequence->size(); ++j) {
      results.push_back({fmt::format("{}.{}", name, j), (*sequence)[j]});
    }
  }
  return results;
}

Json summarize(const Result& result) {
  constexpr size_t kShown = 6;
  std::vector<double> values = result.tensor.to_doubles();
  Json summary{{"name", result.name},
               {"type", name_of(result.tensor.dtype())},
               {"shape", result.tensor.shape()},
               {"first", std::span(values).first(std::min(kShown, values.size()))}};
  summary["not_finite"] = std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return summary;
  summary["min"] = std::ranges::min(values);
  summary["mean"] =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  summary["max"] = std::ranges::max(values);
  return summary;
}

// A model's names may hold anything, so only their plain characters reach a path.
std::filesystem::path save(const Result& result, const std::filesystem::path& folder,
                           std::set<std::string>& taken) {
  std::string stem = result.name.substr(0, 100);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  while (stem.empty() || !taken.insert(stem).second) stem += '_';
  const bool suits_numpy = result.tensor.dtype() < DType::BFloat16;
  std::filesystem::path path = folder / (stem + (suits_numpy ? ".npy" : ".pb"));
  std::error_code reported_by_save;
  std::filesystem::create_directories(folder, reported_by_save);
  result.tensor.save(path);
  return path;
}

void print_output(const Result& result, const Json& summary) {
  std::vector<double> first;
  for (const Json& value : summary["first"]) first.push_back(value);
  fmt::print("output   {:?} {}: {:.6g}{}\n", result.name, result.tensor.describe(),
             fmt::join(first, " "), result.tensor.size() > std::ssize(first) ? " ..." : "");
  if (summary.contains("min")) {
    fmt::print("         min {:.6g}, mean {:.6g}, max {:.6g}\n", summary["min"].get<double>(),
               summary["mean"].get<double>(), summary["max"].get<double>());
  }
  if (summary["not_finite"] != 0)
    fmt::print("         {} are NaN or infinite\n", summary["not_finite"].get<int64_t>());
  if (summary.contains("file"))
    fmt::print("         saved in {}\n", summary["file"].get<std::string>());
  if (summary.contains("matches")) {
    fmt::print("         {}\n", summary.value("difference", "matches the expected values"));
  }
}

}  // namespace

ExitCode run(const Flags& flags) {
  const Stopwatch start;
  const Session session(flags.model, flags.options);
  const double loading = start.milliseconds();
  const Inputs inputs = make_inputs(session, flags);
  const ValueFeeds& feeds = inputs.feeds;
  std::map<std::string, Tensor> expected = load_named(flags.expected, session.outputs());

  const Stopwatch first_start;
  const std::vector<Result> results =
      flatten(session, inputs.advising([&] { return session.run_values(feeds); }));
  const double first = first_start.milliseconds();
  // The second run still prepares: on a GPU, it records the graph.
  double warm = HUGE_VAL;
  for (int repeat = 0; repeat < 3 && first_start.milliseconds() - first < 1000; ++repeat) {
    const Stopwatch again;
    session.run_values(feeds);
    warm = std::min(warm, again.milliseconds());
  }
  const Explanation explanation = session.explain(feeds);

  Json outputs = Json::array();
  std::set<std::string> stems;
  ExitCode code = kSuccess;
  for (const Result& result : results) {
    Json& summary = outputs.emplace_back(summarize(result));
    if (!flags.output_folder.empty())
      summary["file"] = save(result, flags.output_folder, stems).string();
    const auto wanted = expected.extract(result.name);
    if (!wanted) continue;
    const auto difference = find_difference(result.tensor, wanted.mapped(), flags.rtol, flags.atol);
    summary["matches"] = !difference;
    if (!difference) continue;
    summary["difference"] = *difference;
    code = kMismatch;
  }
  if (!expected.empty())
    throw InputError(fmt::format("the model has no output {:?}", expected.begin()->first));

  if (flags.json) {
    print({{"device", session.device().name()},
           {"nodes", explanation.nodes},
           {"kernels", explanation.steps().size()},
           {"load_ms", loading},
           {"first_run_ms", first},
           {"warm_run_ms", warm},
           {"outputs", outputs}});
    return code;
  }
  fmt::print("device   {}\n", describe_device(session));
  fmt::print("plan     {} nodes became {} kernels\n", explanation.nodes,
             explanation.steps().size());
  fmt::print("time     {:.3g} ms to load, {:.3g} ms for the first run, then {:.3g} ms\n", loading,
             first, warm);
  for (size_t i = 0; i < results.size(); ++i) print_output(results[i], outputs[i]);
  return code;
}

}  // namespace onnxfuse::cli
