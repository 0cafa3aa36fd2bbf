// A function of one float32, as the instructions that compute it.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace onnxfuse::backend::cpu {

/// Each is one instruction on 32-bit lanes. A mask has all the bits of a lane set, or none.
enum class LaneOp : uint8_t {
  Argument,
  Constant,

  Add,
  Sub,
  Mul,
  Div,
  MulAdd,
  Min,    // The second operand, if that is NaN.
  Max,    // Likewise.
  Scale,  // The first operand times two to the second. Only AVX-512 has it.

  Less,
  Equal,
  Choose,  // By a mask, the second operand or else the third.
  And,
  AndNot,  // Inverts the first operand.
  Or,
  Xor,

  // On the bits, as int32. Shifts are by a constant.
  AddBits,
  SubBits,
  ShiftLeft,
  ShiftRight,
  ToFloat,

  Require,  // Where its mask is clear the program is wrong, and the routine has to run instead.
};

struct LaneProgram {
  static constexpr int kNoStep = -1;

  /// Its result is named by its position. The first is the argument.
  struct Step {
    LaneOp op;
    std::array<int, 3> in{kNoStep, kNoStep, kNoStep};
    uint32_t bits = 0;  // Of a constant.
  };

  std::vector<Step> steps{{LaneOp::Argument}};
  int result = 0;
};

}  // namespace onnxfuse::backend::cpu
