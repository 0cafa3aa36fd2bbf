#pragma once

#include "compiler/fusion/kernel_writer.h"
#include "ir/node.h"

namespace onnxfuse::compiler {

/// Writes one element of a `Map` node from those of its operands, in compute types. A half result
/// is left unrounded, unless it comes from a cast. `condition` says where the element matters.
int scalarize_map(KernelWriter& writer, const ir::Node& node, std::array<int, 3> operands,
                  int condition);

int scalarize_reduce(KernelWriter& writer, const ir::Node& node, int operand);

/// For each node, whether its half-precision value is rounded for all of its consumers: because it
/// is stored, or because one of them could tell the difference.
std::vector<bool> find_rounded(const ir::Program& program, std::vector<bool> is_stored);

}  // namespace onnxfuse::compiler
