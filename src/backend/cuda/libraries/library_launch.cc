#include "backend/cuda/libraries/library_launch.h"

#include "compiler/memory/arena.h"
#include "compiler/plan/epilogue_layout.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {

int64_t elements_spanned(const Array& array) {
  int64_t elements = 1;
  for (size_t axis = 0; axis < array.shape.size(); ++axis)
    elements += (array.shape[axis] - 1) * array.strides[axis];
  return elements;
}

bool is_library_epilogue(const Call& call, const Kernel& epilogue) {
  if (!is_plain_matrix(call, epilogue)) return false;
  const std::optional<compiler::SimpleEpilogue> simple = as_simple_epilogue(epilogue);
  return simple && simple->activation != compiler::SimpleEpilogue::Activation::HardSwish;
}

LibraryOperands::LibraryOperands(const Call& call, const Binder& binder)
    : left(binder.array(call.inputs[0])),
      right(binder.array(call.inputs[1])),
      places{left.place, right.place} {
  const compiler::SimpleEpilogue epilogue = *as_simple_epilogue(*call.epilogue);
  fused = {epilogue.bias != nullptr, epilogue.residual != nullptr,
           epilogue.activation == compiler::SimpleEpilogue::Activation::Relu};
  for (const Access* access : {epilogue.result, epilogue.bias, epilogue.residual}) {
    places.push_back(binder.place(access != nullptr ? *access : *epilogue.result));
    result_alignment = std::min(result_alignment, alignment_of(places.back().offset));
  }

  const Shape result = binder.sizes()(call.outputs[0].shape);
  for (const auto& [operand, elements] :
       {std::pair(Left, elements_spanned(left)), std::pair(Right, elements_spanned(right)),
        std::pair(Result, product_of(result)), std::pair(Bias, fused.bias ? result.back() : 0),
        std::pair(Residual, fused.residual ? product_of(result) : 0)}) {
    const auto [buffer, offset] = places[operand];
    if (elements == 0 || binder.alignment({buffer}) == Binder::kAlignment) continue;
    const BounceBuffer bounce{operand, bounce_bytes + offset % Binder::kAlignment,
                              elements * static_cast<int64_t>(size_of(left.type))};
    bounces.push_back(bounce);
    bounce_bytes = round_up(bounce.offset + bounce.bytes, compiler::ArenaPlanner::kAlignment);
  }
}

}  // namespace onnxfuse::backend::cuda
