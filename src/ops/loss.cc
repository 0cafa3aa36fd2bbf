#include "ops/normalization.h"
#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

Value negative_log_likelihood(OpContext& op, Value log_probabilities) {
  const Dim classes = log_probabilities.size(1);
  Dims shape = log_probabilities.shape();
  shape.erase(shape.begin() + 1);
  const Value labels = cast(op.input_shaped(1, shape), DType::Int64);
  const Value is_ignored = op.has("ignore_index") ? equal(labels, op.integer("ignore_index"))
                                                  : full(op.builder(), DType::Bool, shape, 0);
  const Value index = checked_index(where(is_ignored, 0, labels), classes);
  const Value picked = squeeze(take_along(log_probabilities, unsqueeze(index, {1}), 1), {1});
  const Value weights =
      op.has_input(2) ? take(widen(op.input_shaped(2, {classes})), index, 0) : full_like(picked, 1);
  const Value losses = where(is_ignored, 0, -picked * weights);

  const std::string reduction = op.text("reduction", "mean");
  const auto total = [](Value x) { return reshape(sum(x, integers(0, x.rank())), {}); };
  if (reduction == "none") return losses;
  return reduction == "sum" ? total(losses) : total(losses) / total(where(is_ignored, 0, weights));
}

Value likelihood_loss(OpContext& op) {
  return negative_log_likelihood(op, widen(op.input_of_rank_at_least(0, 2)));
}

Data cross_entropy_loss(OpContext& op) {
  const Value log_probabilities = log_softmax(op.input_of_rank_at_least(0, 2), {1});
  return {negative_log_likelihood(op, log_probabilities), log_probabilities};
}

}  // namespace

Table loss_operators() {
  constexpr std::string_view kAttributes = "ignore_index:int reduction:mean|sum|none";
  return {
      {"NegativeLogLikelihoodLoss",
       12,
       "T, index, T? -> T",
       {kFloats},
       kAttributes,
       likelihood_loss},
      {"SoftmaxCrossEntropyLoss",
       12,
       "T, index, T? -> T, T?",
       {kFloats},
       kAttributes,
       cross_entropy_loss},
  };
}

}  // namespace onnxfuse::ops
