// A program runs for every pair of a query and a key, so what is the same along a row, a column or
// a diagonal is computed beforehand.

#include "compiler/attention/programs.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Dim;
using ir::Node;
using ir::Op;
using ir::Value;
using ir::Values;

Value with_base(Value x, Value base) {
  return x.node().is<ir::View, ir::Reshape>() ? x.with_operands({with_base(x.operand(0), base)})
                                              : base;
}

Value with_stored_base(Value x) {
  if (x.node().is<ir::View, ir::Reshape>())
    return with_base(x, with_stored_base({x.builder(), base_of(x.node())}));
  const bool is_free =
      is_call(x.node()) || x.node()
                               .is<ir::Input, ir::Constant, ir::Literal, ir::Iota, ir::Products,
                                   ir::Reduce, ir::Copy, ir::LoopResult>();
  x.builder().set_origin(x.node().origin);
  return is_free ? x : compact(x);
}

class ScoreInliner {
 public:
  /// The same value, with its views moved down to what is stored.
  Value inlined(Value x, int depth = 0) {
    return once_for(x, inlined_, [&] {
      const Node& base = base_of(x.node());
      if (depth > kMostInlineDepth) return with_stored_base(x);
      if (base.is<ir::Map>() &&
          (variation_.spans(x) || is_arithmetic(x, depth) || variation_.has_products(x)))
        return rebuilt(x, 0, [&](Value operand) { return inlined(operand, depth + 1); });
      if (!variation_.spans(x)) return with_stored_base(x);
      if (const std::optional<Value> selection = as_selection({x.builder(), base}))
        return inlined(with_base(x, *selection), depth + 1);
      if (!base.is<ir::Gather>()) return x;
      // As when a table is looked up by relative position.
      if (is_diagonal(x, depth)) return tabulated(x);
      return rebuilt(x, 1, [&](Value index) {
        const bool is_worth_a_table =
            variation_.spans(index) && is_diagonal(index, depth) && !slope_of(index, depth);
        return is_worth_a_table ? tabulated(index) : inlined(index, depth + 1);
      });
    });
  }

 private:
  // With each operand from `first` on passed through `change`.
  static Value rebuilt(Value x, int first, const std::function<Value(Value)>& change) {
    const Node& base = base_of(x.node());
    const Values operands = map_to_vector(integers(0, length(base.operands)), [&](int i) {
      return i < first ? with_stored_base({x.builder(), base.operand(i)})
                       : change(operand_in_view(x, i));
    });
    x.builder().set_origin(base.origin);
    return x.builder().add(base.primitive, x.type(), x.shape(), operands);
  }

  static bool all_operands(Value x, int first, const std::function<bool(Value)>& holds) {
    return std::ranges::all_of(integers(first, length(base_of(x.node()).operands)),
                               [&](int i) { return holds(operand_in_view(x, i)); });
  }

  // Whether it is a map that is cheaper to repeat than to store, of positions and scalars.
  bool is_arithmetic(Value x, int depth) {
    return once_for(x, is_arithmetic_, [&] {
      const auto* map = base_of(x.node()).as<ir::Map>();
      if (map == nullptr || traits(map->op).cost > 1 || depth > kMostInlineDepth) return false;
      return all_operands(x, 0, [&](Value operand) {
        return !variation_.moves(operand) || base_of(operand.node()).is<ir::Iota>() ||
               is_arithmetic(operand, depth + 1);
      });
    });
  }

  bool reads_nothing(Value x, int depth) {
    return once_for(x, reads_nothing_, [&] {
      const Node& base = base_of(x.node());
      // Any other leaf would be gathered, and a piece is also sampled beyond its ends.
      const bool is_shared_position =
          is_position(x) && std::ranges::all_of(integers(0, x.rank() - 2), [&](int axis) {
            return is_broadcast(x.node(), axis);
          });
      return uniform_value(base) || is_shared_position ||
             (base.is<ir::Map>() && !is_check(base.as<ir::Map>()->op) &&
              depth <= kMostInlineDepth &&
              all_operands(x, 0, [&](Value operand) { return reads_nothing(operand, depth + 1); }));
    });
  }

  // A concatenation along the keys, as of a past that is all visible and a causal square.
  std::optional<Value> as_selection(Value x) {
    const auto* concat = x.node().as<ir::Concat>();
    if (concat == nullptr || x.rank() < 2 || x.rank() > 4 || concat->axis != x.rank() - 1 ||
        !all_operands(x, 0, [&](Value piece) { return reads_nothing(piece, 0); }))
      return std::nullopt;
    ir::Builder& builder = x.builder();
    const std::vector<int> leading = integers(0, 4 - x.rank());
    const Value queries = along_axis(builder.iota(x.size(-2)), kQueryAxis, 4);
    const Value keys = along_axis(builder.iota(x.size(-1)), kKeyAxis, 4);
    std::optional<Value> result;
    Dim start = 0;
    for (const Value piece : x.operands()) {
      const Value own = sampled(unsqueeze(piece, leading), queries, keys - start, variation_);
      result = result ? where(keys < start, *result, own) : own;
      start += piece.size(-1);
    }
    return squeeze(broadcast_to(*result, unsqueeze(x, leading).shape()), leading);
  }

  // What an integer gains when the query and the key both move on by one, if it is affine in them.
  std::optional<Dim> slope_of(Value x, int depth) {
    return once_for(x, slopes_, [&]() -> std::optional<Dim> {
      if (!variation_.moves(x)) return 0;
      const Node& base = base_of(x.node());
      if (const auto* view = x.node().as<ir::View>(); is_position(x))
        return view->axes[kQueryAxis].step + view->axes[kKeyAxis].step;
      const bool is_sum = base.is(Op::Add) || base.is(Op::Sub);
      if (!is_sum || is_float(x.type()) || depth > kMostInlineDepth) return std::nullopt;
      const std::optional<Dim> a = slope_of(operand_in_view(x, 0), depth + 1);
      const std::optional<Dim> b = slope_of(operand_in_view(x, 1), depth + 1);
      if (!a || !b) return std::nullopt;
      return base.is(Op::Add) ? *a + *b : *a - *b;
    });
  }

  // Whether it depends on a query and a key only through the distance between them.
  bool is_diagonal(Value x, int depth) {
    return once_for(x, is_diagonal_, [&] {
      if (const std::optional<Dim> slope = slope_of(x, depth)) return known_equal(*slope, 0);
      const Node& base = base_of(x.node());
      return base.is<ir::Map, ir::Gather>() && depth <= kMostInlineDepth &&
             all_operands(x, base.is<ir::Gather>() ? 1 : 0,
                          [&](Value operand) { return is_diagonal(operand, depth + 1); });
    });
  }

  // A view of its first column and first row, laid end to end.
  Value tabulated(Value x) {
    ir::Builder& builder = x.builder();
    builder.set_origin(base_of(x.node()).origin);
    const Dim queries = x.size(kQueryAxis);
    const Dim keys = x.size(kKeyAxis);
    const Value distance =
        along_axis(builder.iota(queries + keys - 1), kKeyAxis, 4) - (queries - 1);
    const Value line =
        pick(sampled(x, max(-distance, 0), max(distance, 0), variation_), kQueryAxis, 0);
    return broadcast_to(reverse(windows(compact(line), 2, queries, 1, keys, 1), kQueryAxis),
                        x.shape());
  }

  ScoreVariation variation_;
  std::map<const Node*, Value> inlined_;
  std::map<const Node*, bool> is_arithmetic_;
  std::map<const Node*, bool> reads_nothing_;
  std::map<const Node*, bool> is_diagonal_;
  std::map<const Node*, std::optional<Dim>> slopes_;
};

}  // namespace

void inline_scores(ir::Program& program, Context& /*context*/) {
  ScoreInliner inliner;
  rewrite_programs(program, [&](Programs& programs) {
    for (auto& [role, value] : programs) value = inliner.inlined(value);
  });
}

}  // namespace onnxfuse::compiler
