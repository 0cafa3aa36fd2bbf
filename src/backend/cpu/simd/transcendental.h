#pragma once

#include <optional>

#include "backend/cpu/simd/lane_program.h"
#include "backend/cpu/simd/routines.h"

namespace onnxfuse::backend::cpu {

/// The part of `find_map` for functions of floats that are not a single instruction.
Routine find_transcendental(ir::Op op, DType type);

/// Two forms of one function of float32, which give the same bits.
struct LaneFunction {
  Routine routine;
  const LaneProgram& (*program)();
};

/// What is known of one use of a function, which may allow a shorter form.
struct FunctionUse {
  bool is_approximate = false;     // Whether the accuracy of a half type is enough.
  bool is_never_positive = false;  // Of its argument.
};

/// The common functions have them.
std::optional<LaneFunction> find_lane_function(ir::Op op, FunctionUse use);

}  // namespace onnxfuse::backend::cpu
