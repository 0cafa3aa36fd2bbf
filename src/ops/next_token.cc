// The operator that a generator puts after a decoder's logits.
//
// A draw is the greatest of the logits after each has had Gumbel noise added. A token's noise
// depends only on the row's key, so a row gets the same token from any output that suits it,
// whatever else is in the batch.
#include "ops/next_token.h"

#include "ops/random.h"

namespace onnxfuse::ops {
namespace {

Value draw_setting(OpContext& op, DrawSetting setting) {
  return slice(op.input(1, 2), 1, static_cast<int>(setting), 1);
}

// With -inf for each token that may not be chosen.
Value eligible_logits(OpContext& op) {
  const Value given = op.input_of_rank_at_least(0, 2);
  const Dims shape{given.size(0), given.size(-1)};
  if (given.size() != product(shape) || shape[0] != op.input(1, 2).size(0) || shape[1] == 0)
    op.reject("the decoder's logits, {}, are not one row for each sequence", op.describe(0));
  const Value logits = cast(reshape(given, shape), DType::Float32);
  const auto is_listed = [&](int input) {
    const Value tokens = unsqueeze(op.builder().iota(shape[1]), {0});
    return reduce(Reducer::Max, equal(unsqueeze(op.input(input, 1), {1}), tokens), {0});
  };
  Value is_barred = is_nan(logits);
  if (op.has_input(4)) is_barred = is_barred | is_listed(4);
  if (op.has_input(5))
    is_barred = is_barred | (is_listed(5) & (draw_setting(op, DrawSetting::IsFirst) > 0));
  return where(is_barred, -HUGE_VAL, logits);
}

Value with_noise(OpContext& op, Value logits, Value tokens) {
  const Value keys = scramble(cast(unsqueeze(op.input(2, 1), {1}), DType::UInt64));
  const Value bits = cast(random_bits(keys, tokens) >> 33, DType::Int32);
  // Floats are finest near zero, and that end gives the rare large noises.
  const Value uniform = min((cast(bits, DType::Float32) + 0.5) * 0x1p-31, 1 - 0x1p-24);
  return logits - draw_setting(op, DrawSetting::Temperature) * log(-log1p(-uniform));
}

// Of the tokens in order of likelihood, those that `top_k` and then `top_p` leave.
Value is_in_nucleus(OpContext& op, Value sorted) {
  const Value ranks = unsqueeze(op.builder().iota(sorted.size(1)), {0});
  const Value is_in_top = ranks < cast(draw_setting(op, DrawSetting::TopK), DType::Int64);
  const Value scaled =
      (sorted - slice(sorted, 1, 0, 1)) / draw_setting(op, DrawSetting::Temperature);
  const Value weights = where(is_in_top, exp(scaled), 0);
  const Value share = draw_setting(op, DrawSetting::TopP);
  const Value before = pad_axis(scan(Reducer::Sum, weights, 1), 1, 1, -1);
  return equal(ranks, 0) | (is_in_top & ((share >= 1) | (before < share * sum(weights, {1}))));
}

Data next_token(OpContext& op) {
  const Value logits = eligible_logits(op);
  const auto best_of = [](Value scores) { return reduce(Reducer::ArgMax, scores, {1}); };
  const auto checked = [&](Value token) {
    return cast(where(take_along(logits, token, 1) > -HUGE_VAL, token, kNoToken), op.output_type());
  };
  const Value all = unsqueeze(op.builder().iota(logits.size(1)), {0});
  const Value order = argsort(logits, 1, min(max(op.dim(3), 1), logits.size(1)), true);
  const Value sorted = take_along(logits, order, 1);
  const Value rank =
      best_of(where(is_in_nucleus(op, sorted), with_noise(op, sorted, order), -HUGE_VAL));
  return {checked(best_of(logits)), checked(best_of(with_noise(op, logits, all))),
          checked(take_along(order, rank, 1))};
}

}  // namespace

const Operator& next_token_operator() {
  static const Operator kRow{"onnxfuse.NextToken",
                             1,
                             "T, float32, int64, int64, int64?, int64? -> U=@to, U=@to, U=@to",
                             {kFloats, kIntegers},
                             "to:int!",
                             next_token};
  return kRow;
}

}  // namespace onnxfuse::ops
