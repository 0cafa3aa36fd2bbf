// What a lowering sees of its node.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <variant>

#include "core/fail.h"
#include "core/util.h"
#include "ir/builder.h"
#include "ir/evaluate.h"
#include "ir/indexing.h"
#include "ir/math.h"
#include "ir/views.h"
#include "ops/check.h"

namespace onnxfuse::ops {

using ir::AxisSet;
using ir::Dim;
using ir::Dims;
using ir::Op;
using ir::Reducer;
using ir::Value;
using ir::Values;

/// A sequence that an earlier stage left. Until it is opened, a trace holds for any length of it.
struct StoredSequence {
  int64_t key;
};

struct TracedSequence {
  std::optional<StoredSequence> head;
  Values tail;
};

/// Something to do at one position of a sequence.
struct SequenceEdit {
  enum class Kind : uint8_t {
    Isolate,  // Drops every other tensor.
    Erase,
    MoveLast,  // Moves the last tensor there.
  };
  Kind kind;
  Dim position;

  template <typename Item>
  void apply(std::vector<Item>& items, int64_t at) const {
    if (kind == Kind::Isolate) items = {Item(items[at])};
    if (kind == Kind::Erase) items.erase(items.begin() + at);
    if (kind == Kind::MoveLast) std::rotate(items.begin() + at, items.end() - 1, items.end());
  }
};

/// `std::monostate` is an omitted value, or an optional that holds nothing.
using Datum = std::variant<std::monostate, Value, TracedSequence>;
using Data = std::vector<Datum>;

/// What a lowering needs from whoever is tracing it.
class Host {
 public:
  virtual ~Host() = default;

  virtual ir::Builder& builder() = 0;

  /// The elements of a steering value. If they are computed from data, this ends the stage, and
  /// the lowering is run again in the next.
  virtual ir::Elements read(Value value) = 0;

  /// Ends the stage as `read` does, and in the next gives `values` back without computing them
  /// again.
  virtual Values carry(const Values& values) = 0;

  virtual Dim length_of(StoredSequence sequence) = 0;
  virtual Values open(StoredSequence sequence) = 0;
  /// One tensor, which is in range, without assuming anything of the others.
  virtual Value element_of(StoredSequence sequence, int position) = 0;

  /// The sequence after the edit that `describe` gives. This ends the stage as `carry` does, so
  /// that one trace serves every length and position. Within a loop region it gives nothing.
  virtual std::optional<StoredSequence> edit(const TracedSequence& sequence,
                                             const std::function<SequenceEdit()>& describe) = 0;

  /// If `past` is a state with room for `size` positions along `axis`: all of that state's memory,
  /// for one `ir::overwrite`. A lowering that `only_appends` leaves `past` itself as it is.
  virtual std::optional<Value> claim_state(Value past, int axis, Dim size, bool only_appends) = 0;

  /// A uint64 scalar that counts how often the session has run a stage with random operators.
  virtual Value draw_number() = 0;
};

/// An error from a lowering that already names the input at fault.
class Rejection : public InputError {
 public:
  using InputError::InputError;
};

class OpContext {
 public:
  OpContext(Host& host, const model::Node& node, Data inputs, const std::vector<MaybeType>& outputs)
      : host_(host), node_(node), inputs_(std::move(inputs)), output_types_(outputs) {}

  Host& host() const { return host_; }
  ir::Builder& builder() const { return host_.builder(); }
  const model::Node& node() const { return node_; }
  int opset() const { return node_.opset; }

  // Inputs.
  int input_count() const { return length(inputs_); }
  bool has_input(int index) const;
  const Datum& datum(int index) const { return inputs_[index]; }
  Value input(int index) const;
  Values inputs() const;
  Values sequence(int index) const;

  /// With a half type as float32.
  Value wide(int index) const { return ir::widen(input(index)); }

  /// Refuses any other rank, or any other shape.
  Value input(int index, int rank) const;
  Value input_of_rank_at_least(int index, int rank) const;
  Value input_shaped(int index, const Dims& shape) const;

  /// An input of one element, at rank 0.
  Value scalar(int index) const;

  /// The node with other values for its first inputs, and no more, for the lowering of an operator
  /// that it wraps.
  OpContext with_inputs(Data inputs) const {
    return {host_, node_, std::move(inputs), output_types_};
  }

  // Inputs that steer.
  Dims dims(int index) const { return host_.read(input(index)); }
  Dim dim(int index) const { return host_.read(scalar(index))[0]; }
  std::vector<int64_t> concrete(int index) const;

  /// As a literal, so that arithmetic on it happens while tracing.
  Value known(int index) const;

  /// `dims`, refusing negative ones.
  Dims sizes(int index) const;

  /// From the input if there is one, else from the attribute.
  std::optional<Dims> dims(int index, std::string_view attribute) const;
  std::optional<std::vector<int64_t>> concrete(int index, std::string_view attribute) const;

  // Attributes.
  bool has(std::string_view name) const { return node_.attributes.contains(name); }
  int64_t integer(std::string_view name, int64_t fallback = 0) const { return get(name, fallback); }
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, float fallback) const { return get(name, fallback); }
  std::string text(std::string_view name, const char* fallback) const;
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {}) const;

  /// Refuses zero and below.
  int64_t positive(std::string_view name, int64_t fallback = 0) const;

  /// An axis of input `index`, from 0; `added` axes, which the operator inserts, count too.
  int axis(int64_t axis, int index = 0, int added = 0) const;
  std::vector<int> axes(const std::vector<int64_t>& axes, int index = 0, int added = 0) const;

  /// `axes`, refusing repeats.
  std::vector<int> distinct_axes(const std::vector<int64_t>& axes, int index = 0,
                                 int added = 0) const;

  // Outputs.
  int output_count() const { return length(node_.outputs); }
  bool wants(int output) const { return output < output_count() && !node_.outputs[output].empty(); }
  DType output_type(int output = 0) const { return output_types_[output]->element; }

  /// As in `input "x", float32[8,3]`.
  std::string describe(int index) const;

  template <typename... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    fail<Rejection>(format, std::forward<Args>(args)...);
  }

 private:
  template <typename T>
  T get(std::string_view name, T fallback) const {
    const T* value = node_.attribute<T>(name);
    return value != nullptr ? *value : fallback;
  }

  Host& host_;
  const model::Node& node_;
  Data inputs_;
  const std::vector<MaybeType>& output_types_;
};

}  // namespace onnxfuse::ops
