// How a kernel moves through memory.
#pragma once

#include "backend/space.h"

namespace onnxfuse::backend::cuda {

/// The widest load or store of a thread.
inline constexpr int kWordBytes = 16;

/// Which of a kernel's accesses matter to its speed.
struct Traffic {
  Traffic(const Kernel& kernel, const Space& space);

  int lead = 0;            // The access that the schedule serves first.
  std::vector<int> heavy;  // Those that move about as much as the lead, and so come from memory.
  std::vector<int> stores;
  int element_bytes = 1;  // Of the widest heavy access.
  int loaded_bytes = 0;   // At each position, by all heavy loads.
  int vector = 1;         // The elements of such a width that fill a word.

  /// A heavy access that is contiguous along another axis than the lead, and strides along the
  /// lead's. `kNone` if there is none.
  int crossing = kNone;
};

/// Axes of a side that an access walks as one, on every run.
struct Stretch {
  std::vector<int> axes;  // Innermost first.
  int64_t extent = 1;
  int64_t stride = 0;
  bool is_static = true;      // Of the extent.
  int64_t static_factor = 1;  // Of the extent, too.
};

/// Innermost first. There is at least one.
std::vector<Stretch> stretches(const Kernel& kernel, const Space& space, int access,
                               const std::vector<int>& axes);

}  // namespace onnxfuse::backend::cuda
