#pragma once

#include <functional>

#include "ir/tape.h"
#include "runtime/trace/store.h"

namespace onnxfuse::runtime {

/// A tensor in the store: a whole value, or one element of a sequence.
struct Reference {
  static constexpr int kWhole = -1;

  int64_t key;
  int element = kWhole;

  auto operator<=>(const Reference&) const = default;
};

/// Null if there is no such tensor.
const Tensor* find_tensor(const Store& store, Reference reference);

/// The elements of a steering value, as `ir::Scalar`s hold them.
using ReadElements = std::function<const std::vector<int64_t>&(Reference)>;

/// All that a trace assumed about the store.
struct Signature {
  /// That a key holds a certain kind of value, or is missing.
  struct Presence {
    static constexpr size_t kMissing = std::variant_npos;

    int64_t key;
    size_t kind;
  };

  struct Operand {
    Reference reference;
    DType type;
    ir::Dims shape;
    ir::Dims strides;  // None if it is dense.

    /// If it steers.
    std::optional<ir::Dims> elements;
    int origin = 0;  // Of the node that it steers.
  };

  /// Where a symbol of the tape gets its value.
  struct Source {
    enum class Kind : uint8_t { Size, Stride, Element, Length };

    Kind kind;
    int64_t subject;  // An operand; or for a length, a key.
    int index = 0;
  };

  /// Whether the trace holds for these values. If so, fills `tensors`, one for each operand, and
  /// `sizes`.
  bool match(const Store& store, const ReadElements& read, std::vector<const Tensor*>& tensors,
             ir::Sizes& sizes) const;

  ir::Tape tape;
  std::vector<Presence> presences;
  std::vector<Operand> operands;
  std::vector<Source> sources;
};

}  // namespace onnxfuse::runtime
