#pragma once

#include <string_view>

#include "compiler/plan/plan.h"

namespace onnxfuse::runtime {

/// The least that a step has to do, whatever its device.
struct Work {
  std::string_view kind;
  int64_t bytes = 0;
  int64_t operations = 0;
  /// The bytes that it goes over again and again, which decide the cache that it runs from. Fewer
  /// than `bytes` only in a loop.
  int64_t working_set = 0;
  DType type = DType::Float32;  // Of its matrix products.
};

Work work_of(const compiler::Plan& plan, const compiler::Step& step, const ir::Sizes& sizes);

}  // namespace onnxfuse::runtime
