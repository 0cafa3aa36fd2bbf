#include "compiler/attention/programs.h"

#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/indexing.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {

using ir::Node;
using ir::Value;
using ir::Values;

Value attention_with(ir::Attention how, const Values& arrays, const Programs& programs) {
  Values operands(arrays.begin(), arrays.begin() + ir::Attention::kArrays);
  how.programs.clear();
  for (const auto& [role, value] : programs) {
    how.programs.push_back(role);
    operands.push_back(value);
  }
  ir::Dims shape = concatenated(ir::sizes_of(arrays[0].shape(), 0, 3), {arrays[2].size(3)});
  if (!how.has_heads_first) std::swap(shape[1], shape[2]);
  return arrays[0].builder().add(std::move(how), arrays[0].type(), std::move(shape), operands);
}

void rewrite_programs(ir::Program& program, const std::function<void(Programs&)>& change) {
  const auto has_programs = [](const Node& node) {
    return node.is<ir::Attention>() && !node.as<ir::Attention>()->programs.empty();
  };
  if (std::ranges::none_of(program.nodes, has_programs)) return;
  const auto rule = [&](ir::Builder& builder, const Node& node,
                        const Values& operands) -> std::optional<Value> {
    if (!has_programs(node)) return std::nullopt;
    const ir::Attention& how = *node.as<ir::Attention>();
    Programs programs;
    for (int index = ir::Attention::kArrays; const auto role : how.programs)
      programs.emplace(role, operands[index++]);
    change(programs);
    builder.set_origin(node.origin);
    return attention_with(how, operands, programs);
  };
  program = rewrite(program, rule);
}

namespace {

// Of a view of an iota, without the memory that a gather would stand for.
std::optional<Value> as_position(Value x, Value queries, Value keys) {
  if (!is_position(x)) return std::nullopt;
  const auto* view = x.node().as<ir::View>();
  Value position = crop(x, ir::Dims(4), {1, 1, 1, 1});
  for (int axis = 0; axis < 4; ++axis) {
    if (is_broadcast(x.node(), axis)) continue;
    if (axis < kQueryAxis) return std::nullopt;
    position = position + (axis == kQueryAxis ? queries : keys) * view->axes[axis].step;
  }
  return position;
}

}  // namespace

Value sampled(Value x, Value queries, Value keys, ScoreVariation& variation) {
  std::map<const Node*, Value> known;
  const std::function<Value(Value, int)> sample = [&](Value y, int depth) {
    return once_for(y, known, [&] {
      ir::Builder& builder = y.builder();
      if (y.node().is<ir::Products>()) return builder.real(y.type(), 0);
      if (!variation.moves(y) && !variation.has_products(y)) return variation.distinct(y);
      const Node& base = base_of(y.node());
      if (const std::optional<Value> position = as_position(y, queries, keys)) return *position;
      if (!base.is<ir::Map, ir::Gather>() || depth > kMostInlineDepth) {
        const Value source = variation.distinct(y);
        const auto along = [&](int axis, Value position) {
          return variation.of(y).has(axis) ? position : builder.integer(DType::Int64, 0);
        };
        const ir::Dims matrices{source.size(0), source.size(1), 1, 1};
        return gather(source, {coordinate(builder, matrices, 0), coordinate(builder, matrices, 1),
                               along(kQueryAxis, queries), along(kKeyAxis, keys)});
      }
      const int first = base.is<ir::Gather>() ? 1 : 0;
      const Values operands =
          broadcast_together(map_to_vector(integers(first, length(base.operands)), [&](int index) {
            return sample(operand_in_view(y, index), depth + 1);
          }));
      return base.is<ir::Gather>()
                 ? gather({builder, base.operand(0)}, operands)
                 : builder.add(base.primitive, y.type(), operands[0].shape(), operands);
    });
  };
  return sample(x, 0);
}

bool ScoreVariation::has_products(Value x, int depth) {
  return once_for(x, has_products_, [&] {
    if (!x.node().is<ir::Map>() || depth > 2 * kMostScoreSteps) return x.node().is<ir::Products>();
    return std::ranges::any_of(x.operands(),
                               [&](Value operand) { return has_products(operand, depth + 1); });
  });
}

}  // namespace onnxfuse::compiler
