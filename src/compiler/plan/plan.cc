#include "compiler/plan/plan.h"

#include <map>

#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

struct DimCollector {
  std::map<int, Dim> found;

  void add(Dim dim) {
    if (!dim.is_static()) found.emplace(dim.identity().first, dim);
  }

  template <typename Item>
  void add(const std::vector<Item>& items) {
    for (const Item& item : items) add(item);
  }

  void add(const Region& region) {
    add(concatenated(concatenated(region.shape, region.strides), {region.offset}));
  }
  void add(const Buffer& buffer) { add(buffer.shape); }
  void add(const Step& step) { add(step.dynamic_dims()); }

  void add(const Kernel& kernel) {
    for (const Kernel::Axis& axis : kernel.axes) add(axis.extent);
    for (const Access& access : kernel.accesses) add(concatenated(access.strides, {access.offset}));
    for (const Instruction& instruction : kernel.code) add(instruction.value);
  }

  void add(const Call& call) {
    add(dynamic_dims(ir::Node{call.primitive}));
    add(call.inputs);
    add(call.outputs);
    if (call.epilogue) add(*call.epilogue);
    for (const auto& [role, program] : call.programs) add(program);
    if (call.producer) add(*call.producer);
    if (!call.body) return;
    add(call.body->buffers);
    add(call.body->steps);
  }
};

}  // namespace

bool Region::is_dense() const {
  const Dims dense = ir::dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!known_equal(shape[axis], 1) && !known_equal(strides[axis], dense[axis])) return false;
  }
  return true;
}

bool Region::is_contiguous(int axis) const {
  if (axis < 0) axis += length(shape);
  return known_equal(strides[axis], 1) || known_equal(shape[axis], 1);
}

std::optional<int> bits_of_codes(const Call& call) {
  if (const auto* matmul = std::get_if<ir::MatMul>(&call.primitive)) return matmul->coding.bits;
  if (const auto* grouped = std::get_if<ir::GroupedMatMul>(&call.primitive))
    return grouped->coding.bits;
  return std::holds_alternative<ir::Conv>(call.primitive) ? std::optional(0) : std::nullopt;
}

Dims Step::dynamic_dims() const {
  DimCollector collector;
  std::visit([&](const auto& each) { collector.add(each); }, work);
  return map_to_vector(collector.found, [](const auto& entry) { return entry.second; });
}

std::vector<int> Step::buffers() const {
  std::vector<int> used;
  const auto add = [&](const auto& items) {
    for (const auto& item : items) {
      if (item.buffer >= 0) used.push_back(item.buffer);
    }
  };
  std::visit(Overloaded{[&](const Kernel& kernel) { add(kernel.accesses); },
                        [&](const Call& call) {
                          add(call.inputs);
                          add(call.epilogue ? std::vector<Region>{} : call.outputs);
                          if (call.epilogue) add(call.epilogue->accesses);
                          for (const auto& [role, program] : call.programs) add(program.accesses);
                          if (!call.producer) return;
                          used = concatenated(Step{*call.producer}.buffers(), used);
                          std::erase(used, call.inputs[0].buffer);
                        }},
             work);
  return used;
}

std::vector<std::vector<int>> Plan::users() const {
  std::vector<std::vector<int>> users(buffers.size());
  for (int index = 0; index < length(steps); ++index) {
    for (const int buffer : steps[index].buffers()) {
      if (users[buffer].empty() || users[buffer].back() != index) users[buffer].push_back(index);
    }
  }
  return users;
}

void Plan::erase_steps(const std::vector<bool>& is_erased) {
  std::erase_if(steps, [&](const Step& step) { return is_erased[&step - steps.data()]; });
}

}  // namespace onnxfuse::compiler
