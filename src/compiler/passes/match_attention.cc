// Attention is found by what it computes: a product with the softmax of scores, which come from
// another product by any mix of scaling, adding and masking.

#include <cmath>

#include "compiler/passes/passes.h"
#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Dims;
using ir::Node;
using ir::Op;
using ir::Value;
using ir::Values;

constexpr int kMostScoreSteps = 10;

bool is_same(Value a, Value b) { return &a.node() == &b.node(); }
Dims batch_of(Value x) { return ir::sizes_of(x.shape(), 0, x.rank() - 2); }
Value with_batch(Value x, const Dims& batch) {
  return reshape(x, concatenated(batch, {x.size(-2), x.size(-1)}));
}

// Whether `x` is its operand with the same matrices under other leading axes.
bool regroups_batch(Value x) {
  if (!x.node().is<ir::View, ir::Reshape>()) return false;
  const Value source = x.operand(0);
  return std::min(x.rank(), source.rank()) >= 2 && known_equal(x.size(), source.size()) &&
         known_equal(x.size(-1), source.size(-1)) && known_equal(x.size(-2), source.size(-2)) &&
         is_same(reshape(source, x.shape()), x);
}

// Looks under a regrouping, where a transposition may wait to cancel this one.
Value transposed_matrices(Value x) {
  if (x.node().is<ir::Reshape>() && regroups_batch(x)) {
    return with_batch(transposed_matrices(x.operand(0)), batch_of(x));
  }
  return move_axis(x, x.rank() - 1, x.rank() - 2);
}

// Keys or values [b, heads, t, d], with each head once that several heads of queries share.
Value distinct_heads(Value x) {
  if (is_broadcast(x.node(), 1)) return slice(x, 1, 0, 1);
  if (!x.node().is<ir::Reshape>() || !regroups_batch(x)) return x;
  const Value grouped = x.operand(0);
  const bool repeats = grouped.rank() == 5 && known_equal(grouped.size(0), x.size(0)) &&
                       is_broadcast(grouped.node(), 2);
  return repeats ? pick(grouped, 2, 0) : x;
}

struct Scaled {
  Value value;
  double factor;
};

std::optional<Scaled> as_scaled(Value x) {
  const Node& node = x.node();
  if (!node.is(Op::Mul) && !node.is(Op::Div)) return std::nullopt;
  for (const int side : {1, 0}) {
    const std::optional<double> number = uniform_real(node.operand(side));
    if (!number || !std::isnormal(static_cast<float>(*number)) || (side == 0 && node.is(Op::Div)))
      continue;
    return Scaled{x.operand(1 - side), node.is(Op::Mul) ? *number : 1 / *number};
  }
  return std::nullopt;
}

/// (keep ? scale * Q Kt : 0) + bias.
struct Scores {
  Value queries;
  Value keys;
  double scale;
  std::optional<Value> bias;
  std::optional<Value> keep;
  std::vector<int> origins;
};

class Matcher {
 public:
  Matcher(const Target& target, const Node& product) : target_(target), product_(product) {}

  std::optional<Value> match(Value weights, Value values, std::vector<int>& absorbed) {
    weights = uncovered(weights);
    const bool zeroes = weights.node().is(Op::Select) &&
                        is_same(weights, where(is_nan(weights.operand(2)), 0, weights.operand(2)));
    const std::optional<Value> logits =
        softmax_input(zeroes ? uncovered(weights.operand(2)) : weights);
    std::optional<Scores> scores = logits ? as_scores(*logits, kMostScoreSteps) : std::nullopt;
    if (!scores || scores->queries.type() != product_.type || values.type() != product_.type)
      return std::nullopt;

    const Dims batch = batch_and_heads(*scores);
    Values operands = map_to_vector(Values{scores->queries, scores->keys, values},
                                    [&](Value x) { return with_batch(x, batch); });
    const Value keys = distinct_heads(operands[1]);
    values = distinct_heads(operands[2]);
    if (known_equal(keys.size(1), values.size(1))) operands = {operands[0], keys, values};
    if (scores->bias) operands.push_back(with_batch(*scores->bias, batch));
    if (scores->keep) operands.push_back(with_batch(*scores->keep, batch));
    const Value result =
        values.builder().add(ir::Attention{scores->scale, zeroes}, product_.type,
                             {batch[0], operands[0].size(2), batch[1], values.size(3)}, operands);
    if (result.node().is<ir::Attention>() && target_.choose(result) == nullptr) return std::nullopt;
    absorbed = concatenated(scores->origins, origins_);
    return reshape(transpose(result, {0, 2, 1, 3}), product_.shape);
  }

 private:
  // A conversion that keeps at least the precision of the operands.
  bool is_harmless(Value x) const {
    const auto is_precise = [&](DType type) {
      return type == DType::Float32 || type == product_.type;
    };
    return (x.node().is(Op::Cast) || x.node().is(Op::Promote)) && is_precise(x.type()) &&
           is_precise(x.operand(0).type());
  }

  Value uncovered(Value x) {
    for (; is_harmless(x) || regroups_batch(x); x = x.operand(0))
      origins_.push_back(x.node().origin);
    origins_.push_back(x.node().origin);
    return x;
  }

  // Equal nodes are shared, so a guess is checked by building its softmax again.
  static std::optional<Value> softmax_input(Value weights) {
    if (!weights.node().is<ir::Map>()) return std::nullopt;
    const Value raised = weights.operand(0);
    if (!raised.node().is(Op::Exp) || !raised.operand(0).node().is(Op::Sub)) return std::nullopt;
    const ir::AxisSet last{weights.rank() - 1};
    const Value x = raised.operand(0).operand(0);
    const Value spelt_out = exp(x - reduce(ir::Reducer::Max, x, last));
    if (is_same(weights, spelt_out / sum(spelt_out, last)) || is_same(weights, softmax(x, last)))
      return x;
    const bool is_widened =
        x.node().is(Op::Promote) && is_same(weights, softmax(x.operand(0), last));
    return is_widened ? std::optional(x) : std::nullopt;
  }

  static Value unscaled(Value x, double& scale) {
    if (x.node().is<ir::View, ir::Reshape>())
      return x.builder().clone(x.node(), {unscaled(x.operand(0), scale)});
    const std::optional<Scaled> scaled = as_scaled(x);
    if (scaled) scale *= scaled->factor;
    return scaled ? scaled->value : x;
  }

  std::optional<Scores> as_scores(Value x, int steps) const {
    std::optional<Scores> scores = steps > 0 ? last_step_of(x, steps - 1) : std::nullopt;
    if (scores) scores->origins.push_back(x.node().origin);
    return scores;
  }

  std::optional<Scores> last_step_of(Value x, int steps) const {
    const Node& node = x.node();
    if (node.is<ir::MatMul>()) {
      double scale = 1;
      const Value queries = unscaled(x.operand(0), scale);
      const Value keys = transposed_matrices(unscaled(x.operand(1), scale));
      return Scores{queries, keys, scale};
    }
    if (is_harmless(x) || regroups_batch(x)) return as_scores(x.operand(0), steps);

    const auto bias_of = [&](const Scores& scores) {
      return scores.bias ? promote(reshape(*scores.bias, x.shape()), x.type()) : full_like(x, -0.0);
    };
    if (const std::optional<Scaled> scaled = as_scaled(x)) {
      std::optional<Scores> scores = as_scores(scaled->value, steps);
      if (scores) scores->scale *= scaled->factor;
      if (scores && scores->bias)
        scores->bias = promote(widen(bias_of(*scores)) * scaled->factor, x.type());
      return scores;
    }
    const bool selects = node.is(Op::Select);
    if (!selects && !node.is(Op::Add) && !node.is(Op::Sub)) return std::nullopt;
    for (const int side : integers(selects ? 1 : 0, node.is(Op::Sub) ? 1 : length(node.operands))) {
      std::optional<Scores> scores = as_scores(x.operand(side), steps);
      if (!scores) continue;
      // The same step on the bias alone gives the new bias.
      Values operands =
          map_to_vector(integers(0, length(node.operands)), [&](int i) { return x.operand(i); });
      operands[side] = bias_of(*scores);
      scores->bias = x.builder().clone(node, operands);
      if (selects) {
        const Value keep = side == 1 ? operands[0] : !operands[0];
        scores->keep = scores->keep ? reshape(*scores->keep, x.shape()) & keep : keep;
      }
      return scores;
    }
    return std::nullopt;
  }

  // As the bias or the queries have them, for merging those axes could force a copy.
  static Dims batch_and_heads(const Scores& scores) {
    const Value queries = scores.queries;
    for (const Value x : {scores.bias.value_or(queries), queries,
                          regroups_batch(queries) ? queries.operand(0) : queries}) {
      if (x.rank() == 4) return batch_of(x);
    }
    const Dims batch = batch_of(queries);
    return {batch.empty() ? 1 : batch[0],
            product(ir::sizes_of(batch, std::min(length(batch), 1), length(batch)))};
  }

  const Target& target_;
  const Node& product_;
  std::vector<int> origins_;
};

}  // namespace

void match_attention(ir::Program& program, Context& context) {
  program = rewrite(
      program, [&](ir::Builder&, const Node& node, const Values& operands) -> std::optional<Value> {
        if (!node.is<ir::MatMul>() || node.type == DType::Float64) return std::nullopt;
        return Matcher(context.target, node)
            .match(operands[0], operands[1], context.absorbed[node.origin]);
      });
}

}  // namespace onnxfuse::compiler
