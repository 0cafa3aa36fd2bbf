#pragma once

#include "runtime/trace/importer.h"

namespace onnxfuse::runtime {

/// The elements of a steering value, if they follow from sizes, constants and a few integers that
/// the stage was given. Nothing if they have to be computed from data. The inputs of a loop body,
/// for which `is_in_stage` is false, count as data.
std::optional<ir::Elements> evaluate_steering(ir::Value value, bool is_in_stage, Importer& importer,
                                              int origin);

}  // namespace onnxfuse::runtime
