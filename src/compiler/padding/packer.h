// A packed value has the axes of the whole one, with one row, whose positions are the computed
// tokens. So a primitive that treats tokens alike applies to it unchanged.
#pragma once

#include "compiler/attention/programs.h"
#include "compiler/padding/token_axes.h"
#include "compiler/plan/padding.h"

namespace onnxfuse::compiler {

class Packer {
 public:
  Packer(ir::Builder& builder, const Padding& padding) : builder_(builder), padding_(padding) {}

  ir::Dims packed_shape(ir::Dims whole, const TokenAxes& axes) const;
  ir::Value pack(ir::Value whole, const TokenAxes& axes) const;

  /// With zeros for the tokens that are not computed.
  ir::Value unpack(ir::Value packed, const ir::Dims& whole, const TokenAxes& axes) const;

  ir::Value first_row(ir::Value whole, const Digit& row) const;

  /// On packed arrays, from the programs of the whole.
  ir::Value attention(ir::Attention how, const ir::Values& arrays, Programs programs);

 private:
  struct Exposed;

  Exposed expose(const ir::Dims& whole, const TokenAxes& axes) const;
  ir::Value table(int input, ir::Dims shape) const;
  ir::Value at_computed_positions(ir::Value program);

  ir::Builder& builder_;
  const Padding& padding_;
  ScoreVariation variation_;
  std::map<const ir::Node*, ir::Value> repositioned_;
};

}  // namespace onnxfuse::compiler
