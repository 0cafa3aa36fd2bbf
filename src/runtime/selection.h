#pragma once

#include "runtime/engine.h"

namespace onnxfuse::runtime {

/// A specialization that holds for the values in a store.
struct Selection {
  std::shared_ptr<Specialization> specialization;
  std::vector<const Tensor*> tensors;  // For each operand of its signature.
  ir::Sizes sizes;
};

/// Finds one for the stage at `position`, or else traces and compiles a new one.
Selection select(Engine& engine, Route& route, int position, const Store& store, backend::Run& run,
                 const Onlooker* onlooker);

[[noreturn]] void refuse_cold_capture();

}  // namespace onnxfuse::runtime
