#include "compiler/memory/placement.h"

#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {

Placement::Placement(const ir::Program& program, Constants& constants, std::vector<Buffer>& buffers)
    : constants_(constants), buffers_(buffers), regions_(program.nodes.size()) {
  for (int index = 0; index < length(program.outputs); ++index) {
    const ir::Node& output = *program.outputs[index];
    Region region =
        whole_region(output, add({Buffer::Home::Output, output.type, output.shape, index}));
    if (const auto* copy = output.as<ir::Copy>(); copy != nullptr && !copy->order.empty()) {
      const Dims strides = ir::dense_strides(ir::permuted(output.shape, copy->order));
      region.strides = ir::permuted(strides, ir::inverse(copy->order));
    }
    regions_[output.id] = region;
  }
  for (const ir::Node* node : program.live_nodes()) {
    if (!is_assembled(*node)) continue;
    const int axis = node->as<ir::Concat>()->axis;
    Region place = of(*node);
    for (const ir::Node* piece : node->operands) {
      place.shape = piece->shape;
      regions_[piece->id] = place;
      place.offset += piece->shape[axis] * place.strides[axis];
    }
  }
}

int Placement::add(Buffer buffer) {
  buffers_.push_back(std::move(buffer));
  return length(buffers_) - 1;
}

const Region& Placement::of(const ir::Node& node) {
  std::optional<Region>& region = regions_[node.id];
  if (region) return *region;
  Buffer buffer{Buffer::Home::Arena, node.type, node.shape};
  if (const auto* input = node.as<ir::Input>()) {
    buffer.home = Buffer::Home::Input;
    buffer.index = input->index;
  } else if (node.is<ir::Constant, ir::Literal>()) {
    buffer.home = Buffer::Home::Weight;
    buffer.weight =
        node.is<ir::Literal>() ? constants_.store(node) : node.as<ir::Constant>()->weight;
  }
  return region.emplace(whole_region(node, add(std::move(buffer))));
}

Region Placement::temporary(DType type, const Dims& shape) {
  return {add({Buffer::Home::Arena, type, shape}), type, 0, shape, ir::dense_strides(shape)};
}

}  // namespace onnxfuse::compiler
