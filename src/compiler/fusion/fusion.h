#pragma once

#include "compiler/fusion/kernel_builder.h"
#include "compiler/memory/placement.h"

namespace onnxfuse::compiler {

/// The anchors that one step computes: a call alone, or the members of a kernel.
using Group = std::vector<Member>;

struct Fusion {
  std::vector<Group> groups;  // Each after those that it reads.
  std::vector<bool> is_anchor;
  std::vector<bool> is_stored;  // For each node, whether a step writes it to memory.
};

/// Gathers anchors into kernels. An anchor joins a kernel if it reads that kernel's values only at
/// the positions where they are computed, and any reduction it does is over the same axes.
Fusion fuse(const ir::Program& program, const Placement& placement);

}  // namespace onnxfuse::compiler
