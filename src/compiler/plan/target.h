#pragma once

#include "compiler/plan/implementation.h"

namespace onnxfuse::compiler {

/// What the compiler needs to know of a device.
struct Target {
  std::vector<Implementation> implementations;  // Best first.

  /// The names of rows that take every call they accept, so that tests can reach each.
  std::vector<std::string> forced;

  /// Whether a step has a fixed cost that outweighs some wasted work within one.
  bool steps_are_costly = false;

  /// Whether a scatter needs the updates of each row to be neighbours.
  bool scatters_in_parallel = false;

  /// Whether a kernel's stores may have a further offset and a condition.
  bool scatters_in_kernels = false;

  /// Whether a division costs more than several `MulAdd`s, and those round only once.
  bool divides_slowly = false;

  /// Whether a reduction is slow where it takes only a few neighbouring elements at a time.
  bool reads_short_runs_slowly = false;

  /// A reduction of up to so many elements stores its results in any order at little cost.
  int64_t longest_crossed_reduction = 0;

  /// Whether it has a kernel for determinants.
  bool takes_determinants = false;

  /// The type in which to run float32 matmuls, convolutions and attention.
  std::optional<DType> precision;

  /// The type to which large matrices of floats are quantised.
  std::optional<DType> weights;

  /// Of the rows that accept the call: a forced one, else the first that prefers it, else the
  /// first. Null if none accepts it.
  const Implementation* choose(ir::Value call) const;

  /// The row that the primitive names. Null if it names none of this table.
  const Implementation* find(const ir::Primitive& primitive) const;
};

}  // namespace onnxfuse::compiler
