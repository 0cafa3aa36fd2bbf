#include "runtime/trace/padding.h"

#include "compiler/padding/token_axes.h"
#include "core/util.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::runtime {
namespace {

const std::vector<Dimension>* declared_shape(const std::vector<ValueInfo>& infos,
                                             const Slots& slots, int slot) {
  const auto index = std::ranges::find(slots, slot) - slots.begin();
  return index < std::ssize(infos) && infos[index].shape ? &*infos[index].shape : nullptr;
}

// A size that came from an earlier stage is not known to be the mask's until they are compared.
void compare_named_axes(ir::Value result, const std::vector<Dimension>& declared, ir::Value mask,
                        const std::vector<Dimension>& declared_for_mask) {
  for (int axis = 0; axis < std::min(result.rank(), length(declared)); ++axis) {
    for (int own = 0; own < mask.rank(); ++own) {
      if (!declared[axis].name.empty() && declared[axis].name == declared_for_mask[own].name)
        std::ignore = result.size(axis) == mask.size(own);
    }
  }
}

ir::Value without_padding(ir::Value result, ir::Value mask) {
  const compiler::TokenGrid grid(mask.size(0), mask.size(1));
  // An axis of size 1 leaves no trail, so it is taken to be where it usually is.
  std::vector<compiler::TokenAxes> found = grid.axes_of(result.node());
  if (known_equal(grid.length(), 1)) {
    const bool is_usual =
        result.rank() > 2 && contains(grid.candidates(result.node()), grid.on_axes(0, 1));
    found.assign(is_usual ? 1 : 0, grid.on_axes(0, 1));
  }
  for (const auto& [row, position] : found) {
    ir::Dims shape(result.rank(), 1);
    if (row) shape[row->axis] = grid.rows();
    shape[position.axis] = grid.length();
    const ir::Value in_order = row && row->axis > position.axis ? transpose(mask, {1, 0}) : mask;
    result = where(equal(reshape(in_order, shape), 0), 0, result);
  }
  return result;
}

}  // namespace

void zero_padding(ops::Data& results, const Slots& slots, ir::Value mask, const Script& script,
                  int mask_slot) {
  const auto* for_mask = declared_shape(script.inputs, script.input_slots, mask_slot);
  for (size_t i = 0; i < results.size(); ++i) {
    auto* result = std::get_if<ir::Value>(&results[i]);
    if (result == nullptr || !kComputable.has(result->type())) continue;
    const auto* declared = declared_shape(script.outputs, script.output_slots, slots[i]);
    if (declared != nullptr && for_mask != nullptr)
      compare_named_axes(*result, *declared, mask, *for_mask);
    mask.builder().set_origin(result->node().origin);
    *result = without_padding(*result, mask);
  }
}

std::optional<compiler::Padding> import_padding(ir::Value mask, Importer& importer) {
  const auto take = [&](TokenTable table) -> const ir::Node* {
    const std::optional<ops::Datum> datum = importer.take(table_key(table), false);
    return datum ? &std::get<ir::Value>(*datum).node() : nullptr;
  };
  const auto number_of = [](const ir::Node* input) { return input->as<ir::Input>()->index; };
  const ir::Node* tokens = take(TokenTable::Tokens);
  if (tokens == nullptr) return std::nullopt;
  compiler::TokenTables tables{tokens->shape[1], number_of(tokens),
                               number_of(take(TokenTable::Slots)),
                               number_of(take(TokenTable::Extents))};
  if (const ir::Node* positions = take(TokenTable::Positions))
    tables.positions = number_of(positions);
  return {{number_of(&mask.node()), mask.size(0), mask.size(1), tables}};
}

}  // namespace onnxfuse::runtime
