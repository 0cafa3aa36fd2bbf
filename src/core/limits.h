// The limits that docs/limits.md states. Each is far above what real models need.
#pragma once

#include <cstdint>

namespace onnxfuse::limits {

/// Of a model's tensors. Lowerings may double it, and a set of axes is one 64-bit word.
inline constexpr int kRank = 32;

/// Of subgraphs and function calls within each other.
inline constexpr int kNesting = 32;

/// After functions are expanded.
inline constexpr int64_t kNodes = 1'000'000;

/// Of one tensor, or one axis. Small enough that offsets in bytes cannot overflow.
inline constexpr int64_t kElements = int64_t{1} << 40;

/// Of the tensors in one sequence.
inline constexpr int64_t kSequenceLength = 100'000;

/// Of the combinations of sizes in one call of `warm`.
inline constexpr int64_t kWarmedShapes = 100'000;

/// Along each side of one bin of a RoiAlign: for each pixel on that side of the image, or if that
/// is more, in all.
inline constexpr int64_t kSamplesPerPixel = 4;
inline constexpr int64_t kSamplesPerBin = 1024;

}  // namespace onnxfuse::limits
