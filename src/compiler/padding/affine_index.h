#pragma once

#include "ir/node.h"

namespace onnxfuse::compiler {

/// How far a gather moves through its dense source for a step along each of its own axes, if it is
/// a view in disguise that starts at the first element. Exporters broadcast masks this way.
std::optional<ir::Dims> strides_of_gather(const ir::Node& gather);

}  // namespace onnxfuse::compiler
