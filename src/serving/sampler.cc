#include "serving/sampler.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "ops/next_token.h"
#include "serving/step_inputs.h"

namespace onnxfuse::serving {
namespace {

constexpr const char* kSettings = "onnxfuse/settings";
constexpr const char* kKeys = "onnxfuse/keys";
constexpr const char* kCandidates = "onnxfuse/candidates";
constexpr std::array kTokenOutputs{"onnxfuse/likeliest", "onnxfuse/drawn", "onnxfuse/nucleus"};

constexpr auto kSettingCount = static_cast<int64_t>(ops::DrawSetting::Count);
constexpr int64_t kAllTokens = int64_t{1} << 30;

// At this temperature every draw is uniform already, and its noise is still finite.
constexpr double kHottest = 1e30;

// An odd multiplier keeps the keys of neighbouring seeds from meeting.
constexpr uint64_t kPositionStride = 0xD1342543DE82EF95;

int64_t candidates_of(const Sampling& sampling) {
  return sampling.temperature == 0 ? 1 : std::min(sampling.top_k.value_or(kAllTokens), kAllTokens);
}

}  // namespace

Sampling::Sampling(const GenerateOptions& options)
    : temperature(options.temperature),
      top_k(options.top_k),
      top_p(options.top_p.value_or(1)),
      seed(options.seed ? *options.seed : std::random_device()()) {
  if (!std::isfinite(temperature) || temperature < 0)
    fail<InputError>("temperature is {}; use 0 or more", temperature);
  if (top_k && *top_k < 1) fail<InputError>("top_k is {}; use 1 or more, or leave it out", *top_k);
  if (std::isnan(top_p) || top_p <= 0 || top_p > 1)
    fail<InputError>("top_p is {}; use more than 0 and at most 1", top_p);
}

void append_sampler(model::Graph& graph, const ModelFolder& folder) {
  const auto tokens =
      std::ranges::find(graph.inputs, StepInput::Tokens,
                        [](const model::Port& port) { return role_of(port.name()); });
  if (tokens == graph.inputs.end() ||
      std::ranges::count(graph.outputs, kLogits, &model::Port::name) == 0)
    return;
  model::Node node{.name = "sampling",
                   .domain = "onnxfuse",
                   .op_type = "NextToken",
                   .opset = 1,
                   .inputs = {kLogits},
                   .outputs = {kTokenOutputs.begin(), kTokenOutputs.end()},
                   .attributes = {{"to", static_cast<int64_t>(tokens->info.dtype)}}};
  const auto add_input = [&](const char* name, DType type, std::vector<Dimension> shape) {
    graph.inputs.push_back({{.name = name, .dtype = type, .shape = std::move(shape)}, true});
    node.inputs.emplace_back(name);
  };
  const Dimension rows{.name = "onnxfuse/rows"};
  add_input(kSettings, DType::Float32, {rows, {kSettingCount}});
  add_input(kKeys, DType::Int64, {rows});
  add_input(kCandidates, DType::Int64, {});
  for (const auto& [name, list] :
       {std::pair("onnxfuse/never", folder.suppressed_tokens),
        std::pair("onnxfuse/never_first", folder.suppressed_first_tokens)}) {
    node.inputs.emplace_back(list.empty() ? "" : name);
    graph.initializers[name] = std::make_shared<Weight>(Tensor::from(list, {std::ssize(list)}));
  }
  for (const char* name : kTokenOutputs) graph.outputs.push_back({{.name = name}});
  graph.nodes.push_back(std::move(node));
}

bool is_sampler_input(std::string_view name) {
  return name == kSettings || name == kKeys || name == kCandidates;
}

Feeds sampler_feeds(std::span<const Draw> draws) {
  std::vector<float> settings;
  std::vector<int64_t> keys;
  int64_t candidates = 1;
  for (const auto& [sampling, position] : draws) {
    settings.insert(settings.end(),
                    {static_cast<float>(std::min(sampling->temperature, kHottest)),
                     static_cast<float>(candidates_of(*sampling)),
                     static_cast<float>(sampling->top_p), position == 0 ? 1.0F : 0.0F});
    keys.push_back(static_cast<int64_t>(sampling->seed + position * kPositionStride));
    candidates = std::max(candidates, candidates_of(*sampling));
  }
  return {{kSettings, Tensor::from(settings, {std::ssize(draws), kSettingCount})},
          {kKeys, Tensor::from(keys, {std::ssize(draws)})},
          {kCandidates, Tensor::from(std::vector{candidates}, {})}};
}

std::string sampler_output(std::span<const Draw> draws) {
  int generality = 0;
  for (const auto& [sampling, position] : draws) {
    if (sampling->temperature > 0)
      generality = std::max(generality, sampling->top_k || sampling->top_p < 1 ? 2 : 1);
  }
  return kTokenOutputs[generality];
}

void check_drawn(int64_t token) {
  if (token == ops::kNoToken)
    fail<InputError>("the model's logits are all NaN or -inf, so no token can be chosen");
}

}  // namespace onnxfuse::serving
