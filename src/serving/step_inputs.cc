#include "serving/step_inputs.h"

#include <map>
#include <vector>

#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::serving {
namespace {

template <typename Element>
Tensor tabulate(DType type, Shape shape, int64_t columns, Element element) {
  std::vector<int64_t> values(product_of(shape));
  for (int64_t i = 0, row = 0; i < std::ssize(values); ++row) {
    for (int64_t column = 0; column < columns; ++column) values[i++] = element(row, column);
  }
  if (type == DType::Int64) return Tensor::from(values, std::move(shape));
  return Tensor::from_doubles(type, std::move(shape),
                              std::vector<double>(values.begin(), values.end()));
}

}  // namespace

std::optional<StepInput> role_of(std::string_view input) {
  static const std::map<std::string_view, StepInput> kRoles{
      {"input_ids", StepInput::Tokens},
      {"decoder_input_ids", StepInput::Tokens},
      {"attention_mask", StepInput::Mask},
      {"decoder_attention_mask", StepInput::Mask},
      {"position_ids", StepInput::Positions},
      {"cache_position", StepInput::Positions},
      {"token_type_ids", StepInput::TokenTypes},
      {"use_cache_branch", StepInput::HasPast},
      {"num_logits_to_keep", StepInput::LogitsToKeep}};
  const auto found = kRoles.find(input);
  return found == kRoles.end() ? std::nullopt : std::optional(found->second);
}

Tensor ones(DType type, Shape shape) {
  return tabulate(type, std::move(shape), 1, [](int64_t, int64_t) { return 1; });
}

Tensor make_input(StepInput role, const ValueInfo& input, const Step& step) {
  const int rank = input.shape ? length(*input.shape) : 2;
  const int64_t rows = std::ssize(step.lengths);
  const auto for_each_token = [&](auto element) {
    return tabulate(input.dtype, rank == 1 ? Shape{step.count} : Shape{rows, step.count},
                    step.count, element);
  };
  switch (role) {
    case StepInput::Tokens:
      if (!step.tokens.device().is_cpu())
        return rank == 1 ? Storage::reshape(step.tokens, {step.count}) : step.tokens;
      return for_each_token([&, tokens = step.tokens.values<int64_t>()](int64_t row, int64_t i) {
        return tokens[row * step.count + i];
      });
    case StepInput::Positions:
      return for_each_token([&](int64_t row, int64_t i) { return step.lengths[row] + i; });
    case StepInput::TokenTypes:
      return for_each_token([](int64_t, int64_t) { return 0; });
    case StepInput::Mask:
      return tabulate(input.dtype, {rows, step.total}, step.total, [&](int64_t row, int64_t i) {
        return (step.pads_start ? step.total - 1 - i : i) < step.lengths[row] + step.count;
      });
    case StepInput::HasPast:
      return tabulate(input.dtype, Shape(rank, 1), 1,
                      [&](int64_t, int64_t) { return step.lengths[0] > 0; });
    default:
      return ones(input.dtype, Shape(rank, 1));
  }
}

}  // namespace onnxfuse::serving
