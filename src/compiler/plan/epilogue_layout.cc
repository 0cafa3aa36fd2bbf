#include "compiler/plan/epilogue_layout.h"

#include "core/util.h"

namespace onnxfuse::compiler {

EpilogueLayout::EpilogueLayout(const Call& call, const Kernel& epilogue) {
  for (const Access& access : epilogue.accesses) {
    if (access.buffer != Access::kAccumulator) continue;
    if (!known_equal(access.offset, 0)) panels = 2;
    while (row_axes + 1 < length(epilogue.axes) &&
           !known_equal(access.strides[row_axes - 1], call.outputs[0].shape.back()))
      ++row_axes;
  }
}

bool is_plain_matrix(const Call& call, const Kernel& epilogue) {
  return epilogue.axes.size() == 2 && EpilogueLayout(call, epilogue).panels == 1;
}

}  // namespace onnxfuse::compiler
