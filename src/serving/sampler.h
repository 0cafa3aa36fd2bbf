// Sampling, as one more node of a decoder's graph. So it runs on the device, within the step.
#pragma once

#include <span>

#include "model/graph.h"
#include "onnxfuse/generator.h"
#include "serving/model_folder.h"

namespace onnxfuse::serving {

/// How one request's tokens are chosen. Its draws depend on its seed alone.
struct Sampling {
  explicit Sampling(const GenerateOptions& options);

  double temperature;
  std::optional<int64_t> top_k;
  double top_p;
  uint64_t seed;
};

/// One token of one request.
struct Draw {
  const Sampling* sampling;
  int64_t position;  // Within the answer.
};

/// Leaves as it is a graph that takes no tokens or gives no logits.
void append_sampler(model::Graph& graph, const ModelFolder& folder);

bool is_sampler_input(std::string_view name);

/// The inputs that `append_sampler` has added, for a draw in each row.
Feeds sampler_feeds(std::span<const Draw> draws);

/// The cheapest of the outputs that it has added that serves all these.
std::string sampler_output(std::span<const Draw> draws);

/// Throws if the logits left nothing to choose.
void check_drawn(int64_t token);

}  // namespace onnxfuse::serving
