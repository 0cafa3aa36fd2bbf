#pragma once

#include <map>

#include "ir/builder.h"

namespace onnxfuse::ir {

/// Finds the axes along which values may differ, through any views and pointwise work.
class Variation {
 public:
  AxisSet of(Value x) { return of(x.node(), 0); }

  /// With a size of 1 on the axes along which it does not vary.
  Value distinct(Value x);

 private:
  AxisSet of(const Node& node, int depth);
  bool varies(const Node& node, int axis, int depth);

  std::map<const Node*, AxisSet> known_;
};

}  // namespace onnxfuse::ir
