#include "compiler/plan/regions.h"

#include <ranges>

#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

Dims viewed_strides(const ir::View& view, const Dims& strides) {
  return map_to_vector(view.axes, [&](const ir::View::Axis& axis) {
    return axis.source == ir::View::kBroadcast ? Dim() : strides[axis.source] * axis.step;
  });
}

std::optional<Dims> reshaped_strides(const Region& from, const Dims& shape) {
  Dims strides(shape.size());
  for (const ir::Regrouping run : ir::regroupings(from.shape, shape)) {
    // The axes of the run must walk memory as one.
    std::optional<Dim> unit;
    Dim expected;
    for (int axis = run.from_end - 1; axis >= run.from_begin; --axis) {
      if (known_equal(from.shape[axis], 1)) continue;
      if (unit && !known_equal(from.strides[axis], expected)) return std::nullopt;
      if (!unit) unit = from.strides[axis];
      expected = from.strides[axis] * from.shape[axis];
    }
    Dim stride = unit.value_or(1);
    for (int axis = run.to_end - 1; axis >= run.to_begin; --axis) {
      strides[axis] = std::exchange(stride, stride * shape[axis]);
    }
  }
  return strides;
}

}  // namespace

bool is_call(const ir::Node& node) {
  return node.is<ir::MatMul, ir::GroupedMatMul, ir::Conv, ir::Attention, ir::Scatter, ir::Scan,
                 ir::Sort, ir::Find, ir::Suppress, ir::Determinant, ir::Loop>();
}

int count_arrays(const ir::Node& call) {
  return call.is<ir::Attention>() ? ir::Attention::kArrays : length(call.operands);
}

std::span<const ir::Node* const> arrays_of(const ir::Node& call) {
  return std::span(call.operands).first(count_arrays(call));
}

std::span<const ir::Node* const> programs_of(const ir::Node& call) {
  return std::span(call.operands).subspan(count_arrays(call));
}

bool is_assembled(const ir::Node& node) {
  const auto* piece = node.is<ir::Concat>() ? node.operand(0).as<ir::Copy>() : nullptr;
  return piece != nullptr && piece->destination != 0;
}

bool is_overall_extreme(const ir::Node& node) {
  const auto* reduce = node.as<ir::Reduce>();
  return reduce != nullptr && !node.is_constant && known_equal(product(node.shape), 1) &&
         (reduce->reducer == ir::Reducer::Min || reduce->reducer == ir::Reducer::Max);
}

const ir::Node& base_of(const ir::Node& node) {
  const ir::Node* base = &node;
  while (base->is<ir::View, ir::Reshape>()) base = base->operands[0];
  return *base;
}

Region whole_region(const ir::Node& node, int buffer) {
  const auto* input = node.as<ir::Input>();
  return {buffer, node.type, 0, node.shape, input ? input->strides : ir::dense_strides(node.shape)};
}

bool lies_densely(const ir::Node& node) {
  const std::optional<Region> region = region_of(node, whole_region(base_of(node), 0));
  return region && region->is_dense();
}

bool keeps_order(const ir::Node& node) {
  if (!node.is<ir::View>() || !known_equal(product(node.shape), product(node.operand(0).shape))) {
    return false;
  }
  ir::Node view = node;
  const ir::Node base{ir::Iota{}, node.type, node.operand(0).shape};
  view.operands = {&base};
  return lies_densely(view);
}

std::optional<Region> region_of(const ir::Node& node, Region base) {
  std::vector<const ir::Node*> views;
  for (const ir::Node* view = &node; view->is<ir::View, ir::Reshape>(); view = view->operands[0]) {
    views.push_back(view);
  }
  Region region = std::move(base);
  for (const ir::Node* step : views | std::views::reverse) {
    if (const auto* view = step->as<ir::View>()) {
      for (size_t axis = 0; axis < view->starts.size(); ++axis) {
        region.offset += view->starts[axis] * region.strides[axis];
      }
      region.strides = viewed_strides(*view, region.strides);
    } else if (std::optional<Dims> strides = reshaped_strides(region, step->shape)) {
      region.strides = std::move(*strides);
    } else {
      return std::nullopt;
    }
    region.shape = step->shape;
  }
  return region;
}

}  // namespace onnxfuse::compiler
