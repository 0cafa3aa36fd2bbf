#include "compiler/plan.h"

#include "core/util.h"

namespace onnxfuse::compiler {

bool Region::is_dense() const {
  const Dims dense = ir::dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!known_equal(shape[axis], 1) && !known_equal(strides[axis], dense[axis])) return false;
  }
  return true;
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
                        }},
             work);
  return used;
}

}  // namespace onnxfuse::compiler
