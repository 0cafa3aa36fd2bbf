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
};

class CellMarker {
 public:
  void mark(Programs& programs) {
    const auto found = programs.find(Role::Scores);
    if (found == programs.end()) return;
    const Value scores = found->second;
    if (known_equal(count_cells(scores.size(kKeyAxis)), 1)) return;
    const Masking masking = split(scores);
    if (uniform_value(masking.is_clear.node())) return;

    Value is_hidden = equal(masking.ceiling, -HUGE_VAL);
    if (!masking.is_outright)
      is_hidden = is_hidden | ((masking.ceiling <= kHidingPenalty) & has_bearable_keys(scores));
    const auto flags = [&](int bits) { return scores.builder().integer(DType::Int32, bits); };
    constexpr int kVisible = ir::Attention::kVisible;
    constexpr int kMasked = ir::Attention::kMasked;
    const Value marks = where(masking.is_clear, flags(kVisible),
                              where(is_hidden, flags(kMasked), flags(kVisible | kMasked)));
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
      const bool may_mask = !variation_.has_products(x) && !variation_.of(x).has(kHeadAxis);
      const std::optional<Interval> bounds = may_mask ? bounds_.of(x) : std::nullopt;
      if (!bounds) return moderate(x);
      return Masking{full(x.builder(), DType::Float32, x.shape(), -0.0),
                     equal(bounds->low, 0) & equal(bounds->high, 0),
                     promote(bounds->high, DType::Float32), false};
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
                     a.is_outright && b.is_outright};
    }
    if ((base.is(Op::Mul) || base.is(Op::Div)) && variation_.has_products(x)) {
      const double number = uniform_real(operand(1).node()).value_or(0);
      if (!(number > 0) || std::isinf(number)) return std::nullopt;
      const Op op = base.as<ir::Map>()->op;
      const Masking a = split(operand(0));
      return Masking{map(op, {a.unmasked, number}), a.is_clear, map(op, {a.ceiling, number}),
                     a.is_outright};
    }
    if (!base.is(Op::Select)) return std::nullopt;
    for (const int side : {1, 2}) {
      const Value other = operand(3 - side);
      if (variation_.has_products(other) ||
          !(variation_.has_products(operand(side)) || is_penalty(other)))
        continue;
      const Interval chooses = *bounds_.of(operand(0));
      return selected(side == 1 ? chooses : Interval{!chooses.high, !chooses.low},
                      split(operand(side)), split(other));
    }
    return std::nullopt;
  }

  static Masking selected(const Interval& keeps, const Masking& kept, const Masking& other) {
    return {kept.unmasked, both(kept.is_clear, keeps.low),
            where(keeps.low, kept.ceiling,
                  where(keeps.high, max(kept.ceiling, other.ceiling), other.ceiling)),
            kept.is_outright && other.is_outright};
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
    // Nearly every mask lets a query see the first key or its own.
    const Value own = queries + (scores.size(kKeyAxis) - scores.size(kQueryAxis));
    return is_bearable(
        max(at(full(scores.builder(), DType::Int64, {1, 1, 1, 1}, 0)), at(max(own, 0))));
  }

  Variation variation_;
  CellBounds bounds_{variation_};
  std::map<const Node*, Masking> known_;
};

}  // namespace

void mark_cells(ir::Program& program, Context& /*context*/) {
  CellMarker marker;
  rewrite_programs(program, [&](Programs& programs) { marker.mark(programs); });
}

}  // namespace onnxfuse::compiler
