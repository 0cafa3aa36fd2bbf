// The inputs of a decoder that follow from its tokens and their positions.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "onnxfuse/report.h"
#include "onnxfuse/tensor.h"

namespace onnxfuse::serving {

inline constexpr const char* kLogits = "logits";

enum class StepInput : uint8_t { Tokens, Mask, Positions, TokenTypes, HasPast, LogitsToKeep };

/// By the names that exporters give them.
std::optional<StepInput> role_of(std::string_view input);

struct Step {
  Tensor tokens;  // [rows, count]. On a device, they have the type that the decoder takes.
  std::span<const int64_t> lengths;  // Of each row, before the step.
  int64_t count;                     // Tokens in each row.
  int64_t total;                     // Positions in the cache after the step, padding included.
  bool pads_start;
};

Tensor make_input(StepInput role, const ValueInfo& input, const Step& step);

Tensor ones(DType type, Shape shape);

}  // namespace onnxfuse::serving
