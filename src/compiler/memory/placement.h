#pragma once

#include "compiler/plan/constants.h"
#include "compiler/plan/plan.h"

namespace onnxfuse::compiler {

/// Gives each value that is in memory its place, and makes the plan's buffers as they are needed.
class Placement {
 public:
  Placement(const ir::Program& program, Constants& constants, std::vector<Buffer>& buffers);

  const Region& of(const ir::Node& node);

  /// The place of a node if it was settled beforehand: that of an output, or of a piece.
  const std::optional<Region>& settled(const ir::Node& node) const { return regions_[node.id]; }

  Region temporary(DType type, const Dims& shape);

 private:
  int add(Buffer buffer);

  Constants& constants_;
  std::vector<Buffer>& buffers_;
  std::vector<std::optional<Region>> regions_;
};

}  // namespace onnxfuse::compiler
