// The values that pass from one stage of a run to the next.
#pragma once

#include <map>
#include <memory>
#include <variant>

#include "onnxfuse/tensor.h"

namespace onnxfuse::runtime {

/// What the maker of a tensor knew about it. It only guides tracing: guards check all of it.
struct Hint {
  static constexpr int64_t kStatic = -1;

  /// For each axis, `kStatic` or a label. Sizes with one label are expected to be equal.
  std::vector<int64_t> sizes;

  /// Likewise, if the elements were known while tracing.
  std::optional<std::vector<int64_t>> elements;
};

/// Shared, so that a loop can append to its sequence without copying it.
using SharedSequence = std::shared_ptr<Sequence>;

struct Stored {
  std::variant<std::monostate, Tensor, SharedSequence> value;
  std::shared_ptr<const Hint> hint;
};

/// An input whose memory an output may take over.
struct StatePair {
  static constexpr int kFixed = -1;

  int slot;
  int output;  // Its position among those that are asked for.
  /// If there is one, the store has the state's whole capacity, and `length_key` says how much of
  /// it the model sees.
  int growing_axis = kFixed;

  auto operator<=>(const StatePair&) const = default;
};

/// By slot. Negative numbers are for values that are not the script's.
using Store = std::map<int64_t, Stored>;

inline constexpr int64_t kDrawNumberKey = -1;

/// For an empty tensor whose first size is the length of a state. It lasts for the whole run.
constexpr int64_t length_key(int output) { return (int64_t{1} << 40) + output; }

/// See `compiler::TokenTables`. These too last for the whole run.
enum class TokenTable : uint8_t { Tokens, Slots, Extents, Positions };
constexpr int64_t table_key(TokenTable table) {
  return (int64_t{1} << 41) + static_cast<int>(table);
}

/// For the values that the lowering of a statement carries into the next stage, in its `call`th use
/// of the host.
constexpr int64_t carry_key(int statement, int call) {
  return -2 - ((int64_t{statement} << 20) + call);
}

}  // namespace onnxfuse::runtime
