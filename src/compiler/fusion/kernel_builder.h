#pragma once

#include <functional>
#include <span>

#include "compiler/plan/plan.h"

namespace onnxfuse::compiler {

/// A value that a kernel computes once at each of its positions.
struct Member {
  const ir::Node* node;
  bool is_kept = false;  // Whether it spans the kept axes only, as a reduction's result does.
  std::optional<Region> destination;
};

struct KernelSources {
  /// Where a value is in memory; nothing for one that is computed where it is used. A literal is
  /// asked for only if it cannot be computed.
  std::function<std::optional<Region>(const ir::Node&)> locate;

  /// See `find_rounded`. May be empty.
  const std::vector<bool>& is_rounded;
};

struct BuiltKernel {
  Kernel kernel;
  std::vector<int> origins;
};

/// The kernel that computes `members`, in order, with all that they need. Where one reads another,
/// it must do so at its own position. Gives nothing if a destination is not affine in the axes.
std::optional<BuiltKernel> build_kernel(std::span<const Member> members,
                                        const KernelSources& sources);

/// One of a call's programs; see `Call::programs`.
BuiltKernel build_program(const ir::Node& node, const KernelSources& sources);

}  // namespace onnxfuse::compiler
