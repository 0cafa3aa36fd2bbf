// What the runtime and the compiler tell each other about padding. A token is one position of one
// row of a mask. It is real if the mask is not zero there, and computed if it is among the packed.
#pragma once

#include <optional>

#include "ir/dim.h"

namespace onnxfuse::compiler {

/// The inputs of a program that say where the computed tokens are. All are int32. They include the
/// real ones, and go row by row, in order.
struct TokenTables {
  ir::Dim count;
  int tokens;   // [2, count]: the row and the position of each.
  int slots;    // [rows, length]: each token's place among them, or -1.
  int extents;  // [rows, 1, 1, 2]: how many each row has, and the place of its first.

  /// [rows, length]: the positions of each row's, and then any. It is left out if every row's are
  /// its first, and the mask holds only zeros and ones.
  std::optional<int> positions;
};

struct Padding {
  int mask;  // An input, [rows, length].
  ir::Dim rows;
  ir::Dim length;
  TokenTables tables;
};

/// The ends of the rows that a plan reads whether or not they are real. Padding there depends on
/// more padding, so all of such a row has to be computed.
struct RowEnds {
  bool first = false;
  bool last = false;

  RowEnds operator|(RowEnds other) const { return {first || other.first, last || other.last}; }
  bool operator==(const RowEnds&) const = default;
};

}  // namespace onnxfuse::compiler
