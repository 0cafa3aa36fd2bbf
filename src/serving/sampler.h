#pragma once

#include <random>
#include <span>

#include "onnxfuse/generator.h"

namespace onnxfuse::serving {

/// Chooses one request's tokens. Its draws depend on its seed alone, whatever else is in the batch.
class Sampler {
 public:
  explicit Sampler(const GenerateOptions& options);

  int64_t choose(std::span<const float> logits);

 private:
  double temperature_;
  std::optional<int64_t> top_k_;
  double top_p_;
  std::mt19937_64 random_;
};

}  // namespace onnxfuse::serving
