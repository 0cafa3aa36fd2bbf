#pragma once

#include <span>
#include <vector>

#include "runtime/session/state_set.h"

namespace onnxfuse::serving {

/// What a decoder remembers of one sequence, or of several that run as a batch.
struct Cache {
  /// Where a row lies that is shorter than the states.
  enum class Alignment : uint8_t { Start, End };

  /// The first `length` tokens of a row.
  struct Part {
    const Cache* cache;
    int64_t row;
    int64_t length;
  };

  /// A new cache with a copy of each part as a row.
  static Cache of(std::span<const Part> parts);

  Part whole_row(int64_t row) const { return {this, row, lengths[row]}; }
  /// For a cache of one row.
  void truncate(int64_t length);

  /// Forgets the last token of each row.
  void take_back_step();

  runtime::StateSet states;
  Alignment alignment;
  std::vector<int64_t> lengths;  // For each row.
  Feeds from_encoder;            // The same at every step.
};

}  // namespace onnxfuse::serving
