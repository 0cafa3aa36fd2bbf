#pragma once

#include "compiler/plan/plan.h"
#include "compiler/plan/target.h"

namespace onnxfuse::compiler {

/// Where a kernel needs the least and the greatest of all that an epilogue stores, as a dynamic
/// quantisation does, has that epilogue find them. The kernel then reads its elements only once.
void find_extremes_in_epilogues(Plan& plan, const Target& target);

}  // namespace onnxfuse::compiler
