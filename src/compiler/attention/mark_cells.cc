// Scores are read as a sum of masks and of moderate terms: the products, and any bias.

#include <cmath>

#include "compiler/attention/cell_bounds.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;
using Role = ir::Attention::Role;

// A finite penalty hides a key only from a query that has a better one. The gap between these two
// is more than moderate terms can make up.
constexpr double kHidingPenalty = -30'000;
constexpr double kBearablePenalty = -5'000;

struct Masking {
  Value unmasked;           // The float32 value in the cells that are clear.
  Value is_clear;           // For each cell, whether no mask changes anything there.
  Value ceiling;            // For each cell, the most that the masks add.
  bool is_outright = true;  // Whether only -inf can hide a key.
  bool is_moderate = true;  // Whether the products surely make no penalty of their own.
};

class CellMarker {
 public:
  void mark(Programs& programs) {
    const auto found = programs.find(Role::Scores);
    if (found == programs.end()) return;
    const Value scores = found->second;
    if (known_equal(count_cells(scores.size(kKeyAxis)), 1)) return;
    const Masking masking = split(scores);
    if (uniform_value(masking.is_clear.node()) && uniform_value(masking.ceiling.node())) return;

    Value is_hidden = equal(masking.ceiling, -HUGE_VAL);
    if (!masking.is_outright && masking.is_moderate)
      is_hidden = is_hidden | ((masking.ceiling <= kHidingPenalty) & has_bearable_keys(scores));
    const auto flags = [&](int bits) { return scores.builder().integer(DType::Int32, bits); };
    constexpr int kVisible = ir::Attention::kVisible;
    constexpr int kMasked = ir::Attention::kMasked;
    const Value marks = where(is_hidden, flags(kMasked),
                              where(masking.is_clear, flags(kVisible), flags(kVisible | kMasked)));
    programs.erase(found);
    if (!masking.unmasked.node().is<ir::Products>())
      programs.emplace(Role::Scores, rounded_like(masking.unmasked, scores));
    programs.emplace(Role::MaskedScores, scores);
    programs.emplace(Role::Marks, broadcast_to(marks, {scores.size(0), scores.size(1),
                                                       count_cells(scores.size(kQueryAxis)),
                                                       count_cells(scores.size(kKeyAxis))}));
  }

 private:
  static Value rounded_like(Value x, Value scores) {
    const bool is_widened = scores.node().is(Op::Promote) || scores.node().is(Op::Cast);
    return is_widened ? widen(cast(x, scores.operand(0).type())) : x;
  }

  static Value both(Value a, Value b) { return uniform_value(b.node()) ? b & a : a & b; }

  static bool is_penalty(Value x) { return uniform_real(x.node()).value_or(0) <= kHidingPenalty; }

  static Masking moderate(Value x, double ceiling = 0) {
    return {promote(x, DType::Float32), x.builder().integer(DType::Bool, 1),
            x.builder().real(DType::Float32, ceiling)};
  }

  Masking split(Value x) {
    return once_for(x, known_, [&] {
      if (const std::optional<double> number = uniform_real(x.node())) {
        Masking masking = moderate(*number == 0 ? full_like(x, -0.0) : x, *number);
        masking.is_outright = std::isinf(*number) || !is_penalty(x);
        return masking;
      }
      if (std::optional<Masking> masking = split_map(x)) return *masking;
      Masking masking = moderate(x);
      if (variation_.has_products(x)) {
        masking.is_moderate = x.node().is<ir::Products>() || x.node().is(Op::Tanh);
        return masking;
      }
      const bool goes_by_head = variation_.of(x).has(kHeadAxis);
      if (goes_by_head && variation_.spans(x)) return masking;
      const std::optional<Interval> bounds = bounds_.of(x);
      if (!bounds) return masking;
      masking.ceiling = promote(bounds->high, DType::Float32);
      masking.is_outright = false;
      // What differs by head is most likely a bias, which no cell is spared.
      if (goes_by_head) return masking;
      masking.unmasked = full_like(masking.unmasked, -0.0);
      masking.is_clear = equal(bounds->low, 0) & equal(bounds->high, 0);
      return masking;
    });
  }

  std::optional<Masking> split_map(Value x) {
    const Node& base = base_of(x.node());
    const auto operand = [&](int index) { return operand_in_view(x, index); };
    if (base.is(Op::Cast) || base.is(Op::Promote)) {
      const bool is_single = compute_type(base.operand(0).type) == DType::Float32;
      return is_single ? std::optional(split(operand(0))) : std::nullopt;
    }
    if (base.is(Op::Add) || (base.is(Op::Sub) && variation_.has_products(operand(0)))) {
      const Masking a = split(operand(0));
      const Masking b = split(base.is(Op::Add) ? operand(1) : -operand(1));
      return Masking{a.unmasked + b.unmasked, both(a.is_clear, b.is_clear), a.ceiling + b.ceiling,
                     a.is_outright && b.is_outright, a.is_moderate && b.is_moderate};
    }
    if (std::optional<Masking> masking = split_beside_constant(x)) return masking;
    if (!base.is(Op::Select)) return std::nullopt;
    for (const int side : {1, 2}) {
      const Value other = operand(3 - side);
      if (variation_.has_products(other) ||
          !(variation_.has_products(operand(side)) || is_penalty(other)))
        continue;
      const Interval chooses = *bounds_.of(operand(0));
      Masking masking = selected(side == 1 ? chooses : Interval{!chooses.high, !chooses.low},
                                 split(operand(side)), split(other));
      masking.is_moderate &= !variation_.has_products(operand(0));
      return masking;
    }
    return std::nullopt;
  }

  // A positive factor, or a clamp that only a penalty could reach.
  std::optional<Masking> split_beside_constant(Value x) {
    const auto* step = base_of(x.node()).as<ir::Map>();
    if (step == nullptr || !contains(std::array{Op::Mul, Op::Div, Op::Max, Op::Min}, step->op))
      return std::nullopt;
    for (const int side : integers(step->op == Op::Div ? 1 : 0, 2)) {
      const double number = uniform_real(operand_in_view(x, side).node()).value_or(0);
      const bool is_clamp = step->op == Op::Max || step->op == Op::Min;
      const bool applies = step->op == Op::Max   ? number <= kHidingPenalty
                           : step->op == Op::Min ? number >= -kHidingPenalty
                                                 : number > 0 && !std::isinf(number);
      if (!applies) continue;
      Masking masking = split(operand_in_view(x, 1 - side));
      if (!is_clamp || !masking.unmasked.node().is<ir::Products>())
        masking.unmasked = map(step->op, {masking.unmasked, number});
      masking.ceiling = map(step->op, {masking.ceiling, number});
      masking.is_outright &= step->op != Op::Max || std::isinf(number);
      return masking;
    }
    return std::nullopt;
  }

  static Masking selected(const Interval& keeps, const Masking& kept, const Masking& other) {
    return {kept.unmasked, both(kept.is_clear, keeps.low),
            where(keeps.low, kept.ceiling,
                  where(keeps.high, max(kept.ceiling, other.ceiling), other.ceiling)),
            kept.is_outright && other.is_outright, kept.is_moderate && other.is_moderate};
  }

  // For each row of cells, whether every query is known to have a key with no heavy penalty. Any
  // other row may be one whose keys are all penalised alike, and which so mixes all of them.
  Value has_bearable_keys(Value scores) {
    const auto positions = [&](int axis) {
      return along_axis(scores.builder().iota(scores.size(axis)), axis, 4);
    };
    const Value queries = positions(kQueryAxis);
    const auto at = [&](Value keys) { return sampled(scores, queries, keys, variation_); };
    const auto is_bearable = [&](Value best) {
      return bounds_.extreme(ir::Reducer::Min, best) > kBearablePenalty;
    };
    const Value all = at(positions(kKeyAxis));
    if (!variation_.spans(all)) return is_bearable(reduce(ir::Reducer::Max, all, {kKeyAxis}));
    // Nearly every mask lets a query see the first key or its own, counted from either end.
    const ir::Dim keys = scores.size(kKeyAxis);
    const Value first = at(full(scores.builder(), DType::Int64, {1, 1, 1, 1}, 0));
    const Value own =
        max(at(min(queries, keys - 1)), at(max(queries + (keys - scores.size(kQueryAxis)), 0)));
    return is_bearable(max(first, own));
  }

  ScoreVariation variation_;
  CellBounds bounds_{variation_};
  std::map<const Node*, Masking> known_;
};

}  // namespace

void mark_cells(ir::Program& program, Context& /*context*/) {
  CellMarker marker;
  rewrite_programs(program, [&](Programs& programs) { marker.mark(programs); });
}

}  // namespace onnxfuse::compiler
