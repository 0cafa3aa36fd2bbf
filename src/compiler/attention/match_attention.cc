// Attention is found by what it computes: a product with the softmax of scores, which are any
// pointwise function of another product.

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "compiler/attention/matrices.h"
#include "compiler/attention/programs.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/indexing.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Dims;
using ir::Node;
using ir::Op;
using ir::Value;
using ir::Values;
using Role = ir::Attention::Role;
using Zeroes = ir::Attention::Zeroes;

// The nearest node that `is_wanted` among those that `from` is made of, short of other calls.
const Node* find_nearby(const Node& from, const std::function<bool(const Node&)>& is_wanted) {
  constexpr size_t kMostVisits = 200;
  std::vector<const Node*> seen{&from};
  for (size_t next = 0; next < std::min(seen.size(), kMostVisits); ++next) {
    if (is_wanted(*seen[next])) return seen[next];
    if (is_call(*seen[next])) continue;
    for (const Node* operand : seen[next]->operands) intern(seen, operand);
  }
  return nullptr;
}

template <typename Primitive>
bool is_a(const Node& node) {
  return node.is<Primitive>();
}

bool has_softmax_of_product(const Node& weights) {
  const Node* raised = find_nearby(weights, [](const Node& node) {
    return node.is(Op::Exp) && node.operand(0).is(Op::Sub) &&
           find_nearby(node.operand(0).operand(1), is_a<ir::Reduce>) != nullptr;
  });
  return raised != nullptr && find_nearby(*raised, is_a<ir::MatMul>) != nullptr;
}

Value row_maxima(Value x) { return reduce(ir::Reducer::Max, x, {x.rank() - 1}); }

std::optional<Value> softmax_input(Value weights) {
  if (!weights.node().is<ir::Map>()) return std::nullopt;
  const Value raised = weights.operand(0);
  if (!raised.node().is(Op::Exp) || !raised.operand(0).node().is(Op::Sub)) return std::nullopt;
  const ir::AxisSet last{weights.rank() - 1};
  const Value x = raised.operand(0).operand(0);
  const Value spelt_out = exp(x - row_maxima(x));
  if (is_same(weights, spelt_out / sum(spelt_out, last)) || is_same(weights, softmax(x, last)))
    return x;
  const bool is_widened = x.node().is(Op::Promote) && is_same(weights, softmax(x.operand(0), last));
  return is_widened ? std::optional(x.operand(0)) : std::nullopt;
}

class Matcher {
 public:
  Matcher(const Target& target, const Node& product) : target_(target), product_(product) {}

  std::optional<Value> match(Value weights, Value values, bool is_output) {
    if (product_.type == DType::Float64) return refuse("it is in float64");
    rows_ = weights.size(-2);
    const std::optional<Value> scores = scores_under(weights);
    if (!scores) return std::nullopt;
    const std::optional<Value> source = find_products(*scores, kMostScoreSteps);
    if (!source) return refuse("its scores are not a pointwise function of the first product");
    const auto [left, right, factor] = *as_product(*source);
    if (!known_equal(left.size(-2), weights.size(-2)))
      return refuse("its two products group the queries differently");
    const auto [queries, query_factor] = unscaled(left);
    const auto [keys, key_factor] = unscaled(right);
    const double scale = factor * query_factor * key_factor;
    if (!std::isnormal(static_cast<float>(scale))) return refuse("its scale is out of range");
    if (scores->size() < 1 || queries.size(-1) < 1) return refuse("it is empty");

    batch_ = batch_and_heads(queries);
    Values arrays = in_one_type({queries, keys, values});
    arrays[1] = transposed_matrices(arrays[1]);
    for (Value& array : arrays) array = with_batch(array, batch_);
    const Values distinct{arrays[0], distinct_heads(arrays[1]), distinct_heads(arrays[2])};
    if (known_equal(distinct[1].size(1), distinct[2].size(1))) arrays = distinct;
    if (!add_scores(*scores, *source)) return refuse("its scores take too many steps");
    add_lengths(arrays[2]);
    if (sinks_) programs_.emplace(Role::Sinks, widen(as_matrices(*sinks_)));

    const Value result = attention_with({scale, zeroes_, is_output}, arrays, programs_);
    if (result.node().is<ir::Attention>() && target_.choose(result) == nullptr) {
      return refuse(fmt::format("this device has no kernel for heads of {} and {} elements",
                                queries.size(-1).text(), values.size(-1).text()));
    }
    const Value mixed = promote(result, product_.type);
    return with_batch(is_output ? mixed : transpose(mixed, {0, 2, 1, 3}), batch_of(weights));
  }

  const std::vector<int>& origins() const { return origins_; }
  const std::string& reason() const { return reason_; }

 private:
  std::nullopt_t refuse(std::string reason) {
    reason_ = std::move(reason);
    return std::nullopt;
  }

  // Where only one product is of halves, the other often is of halves that were just widened.
  static Values in_one_type(const Values& arrays) {
    const auto agree = [](const Values& all) {
      return all[0].type() == all[1].type() && all[1].type() == all[2].type();
    };
    if (agree(arrays)) return arrays;
    const Values halves = map_to_vector(arrays, unwidened);
    return agree(halves) ? halves : map_to_vector(arrays, ir::widen);
  }

  // A conversion that keeps at least the precision of the operands.
  bool is_harmless(Value x) const {
    return (x.node().is(Op::Cast) || x.node().is(Op::Promote)) &&
           (x.type() == DType::Float32 || x.type() == product_.type) &&
           compute_type(x.operand(0).type()) == DType::Float32;
  }

  Value uncovered(Value x) {
    for (; is_harmless(x) || regroups_rows(x); x = x.operand(0))
      origins_.push_back(x.node().origin);
    origins_.push_back(x.node().origin);
    return x;
  }

  static bool drops_last_column(Value x) {
    if (!x.node().is<ir::View>() || x.operand(0).rank() != x.rank()) return false;
    const Value all = x.operand(0);
    return known_equal(x.size(-1) + 1, all.size(-1)) &&
           is_same(x, slice(all, x.rank() - 1, 0, x.size(-1)));
  }

  // The input of the softmax, without its sinks.
  std::optional<Value> scores_under(Value weights) {
    weights = uncovered(weights);
    std::optional<Value> is_zeroed;
    if (weights.node().is(Op::Select) && uniform_real(weights.node().operand(1)) == 0) {
      is_zeroed = weights.operand(0);
      if (is_same(*is_zeroed, is_nan(weights.operand(2)))) zeroes_ = Zeroes::UndefinedRows;
      weights = uncovered(weights.operand(2));
    }
    const bool has_sinks = drops_last_column(weights);
    if (has_sinks) weights = uncovered(weights.operand(0));
    std::optional<Value> scores = softmax_input(weights);
    if (!scores) {
      return refuse(find_nearby(weights.node(),
                                [](const Node& node) {
                                  return node.type == DType::Float64 && node.is(Op::Exp);
                                }) != nullptr
                        ? "its softmax is in float64"
                        : "its weights are not simply a softmax over the last axis");
    }
    if (is_zeroed && zeroes_ == Zeroes::None) {
      const Value is_hidden = equal(row_maxima(*scores), -HUGE_VAL);
      if (!is_same(*is_zeroed, broadcast_to(is_hidden, scores->shape())))
        return refuse("its weights are masked after the softmax");
      zeroes_ = Zeroes::HiddenRows;
    }
    // Taking the maximum off a row first changes nothing.
    const Value shifted = uncovered(*scores);
    if (shifted.node().is(Op::Sub) &&
        is_same(shifted, shifted.operand(0) - row_maxima(shifted.operand(0))))
      scores = shifted.operand(0);
    if (!has_sinks) return scores;

    const Value joined = uncovered(*scores);
    const auto* concat = joined.node().as<ir::Concat>();
    if (concat == nullptr || concat->axis != joined.rank() - 1 || joined.operands().size() != 2 ||
        !known_equal(joined.operand(1).size(-1), 1))
      return refuse("some of its weights are dropped after the softmax");
    sinks_ = joined.operand(1);
    return joined.operand(0);
  }

  struct Product {
    Value left;
    Value right;
    double factor;
  };

  // The product of which `x` is a multiple. An Einsum may compute its transpose.
  std::optional<Product> as_product(Value x) {
    std::vector<int> origins;
    double factor = 1;
    bool is_transposed = false;
    for (int step = 0; step < kMostScoreSteps; ++step) {
      origins.push_back(x.node().origin);
      if (x.node().is<ir::MatMul>()) {
        origins_ = concatenated(origins_, origins);
        if (!is_transposed) return Product{x.operand(0), x.operand(1), factor};
        return Product{transposed_matrices(x.operand(1)), transposed_matrices(x.operand(0)),
                       factor};
      }
      const std::optional<Scaled> scaled = as_scaled(x);
      const bool regroups = is_transposed ? regroups_batch(x) : regroups_rows(x);
      if (!scaled && !is_harmless(x) && !regroups) {
        if (!x.node().is<ir::View>() || x.operand(0).rank() < 2) break;
        const Value flipped = move_axis(x, x.rank() - 1, x.rank() - 2);
        if (!is_same(flipped, x.operand(0)) && !regroups_batch(flipped)) break;
        is_transposed = !is_transposed;
      }
      factor *= scaled ? scaled->factor : 1;
      x = scaled ? scaled->value : x.operand(0);
    }
    return std::nullopt;
  }

  // The first multiple of a product that `x` is a pointwise function of.
  std::optional<Value> find_products(Value x, int steps) {
    if (steps == 0 || compute_type(x.type()) != DType::Float32 || !seen_.insert(&x.node()).second)
      return std::nullopt;
    std::optional<Value> found = as_product(x) ? std::optional(x) : std::nullopt;
    if (x.node().is<ir::Map>() || regroups_rows(x)) {
      for (const Value operand : x.operands())
        found = found ? found : find_products(operand, steps - 1);
    }
    if (found && x.rank() == 4 && known_equal(x.size(-2), rows_)) batch_ = batch_of(x);
    return found;
  }

  // As the scores or the queries have them, for merging those axes could force a copy.
  Dims batch_and_heads(Value queries) const {
    if (!batch_.empty()) return batch_;
    for (const Value x : {queries, regroups_batch(queries) ? queries.operand(0) : queries}) {
      if (x.rank() == 4) return batch_of(x);
    }
    const Dims batch = batch_of(queries);
    return {batch.empty() ? 1 : batch[0],
            product(ir::sizes_of(batch, std::min(length(batch), 1), length(batch)))};
  }

  Value as_matrices(Value x) const { return reshape(x, concatenated(batch_, {rows_, x.size(-1)})); }

  // With `Products` in place of `source`. Nothing if it does not depend on that.
  std::optional<Value> as_program(Value x, Value source, int steps) {
    return once_for(x, as_program_, [&]() -> std::optional<Value> {
      const Dims shape = concatenated(batch_, {rows_, x.size(-1)});
      if (is_same(x, source))
        return promote(x.builder().add(ir::Products{}, DType::Float32, shape, {}), x.type());
      if (steps == 0) return std::nullopt;
      if (regroups_rows(x)) return as_program(x.operand(0), source, steps - 1);
      if (!x.node().is<ir::Map>()) return std::nullopt;
      bool depends = false;
      const Values operands = map_to_vector(x.operands(), [&](Value operand) {
        const std::optional<Value> program = as_program(operand, source, steps - 1);
        depends |= program.has_value();
        return program ? *program : as_matrices(operand);
      });
      if (!depends) return std::nullopt;
      origins_.push_back(x.node().origin);
      ++score_steps_;
      return x.builder().add(x.node().primitive, x.type(), shape, operands);
    });
  }

  bool add_scores(Value scores, Value source) {
    if (is_same(scores, source)) return true;
    const std::optional<Value> program = as_program(scores, source, kMostScoreSteps);
    if (!program || score_steps_ > kMostScoreSteps) return false;
    // Rounding decides what a row gives whose scores all have the lowest half added.
    programs_.emplace(Role::Scores, widen(cast(widen(*program), program->type())));
    return true;
  }

  // Where the values and the scores are both cut off at each batch's length, neither is copied.
  void add_lengths(Value& values) {
    if (!programs_.contains(Role::Scores) || !values.node().is(Op::Select)) return;
    const Value scores = programs_.at(Role::Scores);
    if (!scores.node().is(Op::Select) || !base_of(scores.node().operand(0)).is(Op::Less)) return;
    const Value lengths =
        crop(operand_in_view(scores.operand(0), 1), Dims(4), {scores.size(0), 1, 1, 1});
    if (lengths.type() != DType::Int64) return;
    const Value keys = scores.builder().iota(scores.size(kKeyAxis));
    if (!is_same(scores, where(keys < lengths, scores.operand(1), -HUGE_VAL)) ||
        !is_same(values, where(unsqueeze(keys, {1}) < lengths, values.operand(1), 0)))
      return;
    values = values.operand(1);
    programs_.emplace(Role::Lengths, cast(clamp(lengths, 0, keys.size()), DType::Int32));
  }

  const Target& target_;
  const Node& product_;
  std::vector<int> origins_;
  std::string reason_;

  Zeroes zeroes_ = Zeroes::None;
  std::optional<Value> sinks_;
  Dims batch_;
  ir::Dim rows_;
  int score_steps_ = 0;
  Programs programs_;
  std::set<const Node*> seen_;
  std::map<const Node*, std::optional<Value>> as_program_;
};

}  // namespace

void match_attention(ir::Program& program, Context& context) {
  program = rewrite(
      program, [&](ir::Builder&, const Node& node, const Values& operands) -> std::optional<Value> {
        if (!node.is<ir::MatMul>()) return std::nullopt;
        // The weights may be on the right, with everything transposed.
        const bool is_transposed = !has_softmax_of_product(operands[0].node());
        if (is_transposed && !has_softmax_of_product(operands[1].node())) return std::nullopt;
        Matcher matcher(context.target, node);
        const bool is_output = std::ranges::any_of(program.outputs, [&](const Node* output) {
          return &base_of(*output) == &node && lies_densely(*output);
        });
        std::optional<Value> result = is_transposed
                                          ? matcher.match(transposed_matrices(operands[1]),
                                                          transposed_matrices(operands[0]), false)
                                          : matcher.match(operands[0], operands[1], is_output);
        if (result && is_transposed) result = transposed_matrices(*result);
        if (result) context.absorbed[node.origin] = matcher.origins();
        if (!result) context.unmatched[node.origin] = matcher.reason();
        return result;
      });
}

}  // namespace onnxfuse::compiler
