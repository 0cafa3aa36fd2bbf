#pragma once

#include "backend/launch.h"

namespace onnxfuse::backend {

/// A kernel's iteration space at concrete sizes.
struct Space {
  struct Axis {
    int64_t extent;
    bool is_reduced;
    Shape strides;  // For each access.
  };

  Space(const Kernel& kernel, const ir::Sizes& sizes);

  /// The product of the reduced extents, or of the others.
  int64_t size(bool reduced) const;

  /// The bytes that an access touches, counting none twice for being broadcast.
  double footprint(const Kernel& kernel, int access) const;

  /// The axis along which an access has the shortest stride other than 0, or -1.
  int innermost(int access) const;

  /// All those along which it moves, from the shortest stride to the longest.
  std::vector<int> by_stride(int access) const;

  std::vector<Axis> axes;
};

}  // namespace onnxfuse::backend
