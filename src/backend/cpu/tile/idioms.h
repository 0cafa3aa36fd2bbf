// Runs of instructions that one routine does together.
#pragma once

#include "compiler/plan/kernel.h"

namespace onnxfuse::backend::cpu {

/// What a reduction's routine takes directly, to save a trip through a register. If that is
/// behind a cast, the reduction's result is cast instead.
struct ReductionSource {
  int instruction;
  bool squares;
};

ReductionSource source_of(const compiler::Kernel& kernel, int reduction);

/// The float32 of which `value` is the cast to a short integer `type`; else `kNone`.
int saturated_source(const compiler::Kernel& kernel, int value, DType type);

/// Whether it is a negated magnitude, or an element less the maximum of its group, as in a softmax.
bool is_never_positive(const compiler::Kernel& kernel, int value);

}  // namespace onnxfuse::backend::cpu
