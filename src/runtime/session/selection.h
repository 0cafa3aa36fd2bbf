#pragma once

#include "runtime/session/engine.h"

namespace onnxfuse::runtime {

/// A compiled that holds for the values in a store.
struct Selection {
  std::shared_ptr<CompiledStage> compiled;
  std::vector<const Tensor*> tensors;  // For each operand of its signature.
  ir::Sizes sizes;

  /// The first few tensors, for messages.
  std::string describe() const;
};

/// Finds one for the stage at `position`, or else traces and compiles a new one.
Selection select(Engine& engine, StageTable& stages, int position, const Store& store,
                 backend::Run& run, const Observer* observer);

[[noreturn]] void refuse_cold_capture();

}  // namespace onnxfuse::runtime
