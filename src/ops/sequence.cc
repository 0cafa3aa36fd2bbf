// Sequences and optionals.

#include "core/limits.h"
#include "ops/operator.h"
#include "ops/slicing.h"

namespace onnxfuse::ops {
namespace {

Data sequence_of(Values tensors) { return {TracedSequence{.tail = std::move(tensors)}}; }

// Input `index` as a position in a sequence of `count`, up to `highest`.
int64_t position(Call& op, int index, int64_t count, int64_t highest) {
  const int64_t given = op.dim(index).concrete();
  if (given < -count || given > highest) {
    op.reject("position {} is out of range for a sequence of {}; use one from {} to {}", given,
              count, -count, highest);
  }
  return given < 0 ? given + count : given;
}

TracedSequence unopened(Call& op) {
  const auto* sequence = std::get_if<TracedSequence>(&op.datum(0));
  return sequence != nullptr ? *sequence : TracedSequence{.tail = op.sequence(0)};
}

Data sequence_empty(Call& /*op*/) { return sequence_of({}); }
Data sequence_construct(Call& op) { return sequence_of(op.inputs()); }

Value sequence_length(Call& op) {
  const auto [head, tail] = unopened(op);
  return op.builder().integer(DType::Int64, (head ? op.host().length_of(*head) : 0) + tail.size());
}

Value sequence_at(Call& op) {
  const Values tensors = op.sequence(0);
  return tensors[position(op, 1, length(tensors), length(tensors) - 1)];
}

Data sequence_insert(Call& op) {
  if (!op.has_input(2)) {
    TracedSequence sequence = unopened(op);
    sequence.tail.push_back(op.input(1));
    return {sequence};
  }
  Values tensors = op.sequence(0);
  tensors.insert(tensors.begin() + position(op, 2, length(tensors), length(tensors)), op.input(1));
  return sequence_of(tensors);
}

Data sequence_erase(Call& op) {
  Values tensors = op.sequence(0);
  const int last = length(tensors) - 1;
  if (tensors.empty()) op.reject("the sequence is empty");
  tensors.erase(tensors.begin() + (op.has_input(1) ? position(op, 1, last + 1, last) : last));
  return sequence_of(tensors);
}

Data split_to_sequence(Call& op) {
  const int axis = op.axis(op.integer("axis"));
  if (op.has_input(1) && op.input(1).rank() > 0) {
    return sequence_of(split_by_sizes(op, axis, op.dims(1)));
  }
  const Dim extent = op.input(0).size(axis);
  const Dim size = op.has_input(1) ? op.dim(1) : 1;
  if (size < 1) op.reject("it cannot split into pieces of {}", size.text());
  const int64_t count = divide_up(extent, size).concrete();
  if (count > limits::kSequenceLength) {
    op.reject("{} pieces are past the limit of {}", count, limits::kSequenceLength);
  }
  Dims sizes(count, size);
  if (count > 0 && op.has_input(1)) sizes.back() = extent - size * (count - 1);
  const bool drops_axis = !op.has_input(1) && !op.flag("keepdims", true);
  return sequence_of(map_to_vector(split_by_sizes(op, axis, sizes), [&](Value piece) {
    return drops_axis ? squeeze(piece, {axis}) : piece;
  }));
}

Value concat_from_sequence(Call& op) {
  const Values tensors = op.sequence(0);
  if (tensors.empty()) op.reject("the sequence is empty, so there is nothing to join");
  const bool is_new = op.flag("new_axis");
  const int rank = tensors[0].rank() + (is_new ? 1 : 0);
  const int64_t given = op.integer("axis");
  const auto is_alike = [&](Value x) { return x.rank() == tensors[0].rank(); };
  if (given < -rank || given >= rank || !std::ranges::all_of(tensors, is_alike)) {
    op.reject("cannot join along axis {}; the tensors need one rank, with that axis", given);
  }
  const auto axis = static_cast<int>(given < 0 ? given + rank : given);
  return is_new ? stack(tensors, axis) : concat(tensors, axis);
}

Data optional(Call& op) { return {op.has_input(0) ? op.datum(0) : Datum()}; }

Value optional_has_element(Call& op) {
  return op.builder().integer(DType::Bool, op.has_input(0) ? 1 : 0);
}

Data optional_get_element(Call& op) {
  if (!op.has_input(0)) op.reject("the optional is empty; test it with OptionalHasElement");
  return {op.datum(0)};
}

}  // namespace

Table sequence_operators() {
  return {
      {"SequenceEmpty", 11, "-> seq(T=@dtype|float32)", {kAllTypes}, "dtype:int", sequence_empty},
      {"SequenceConstruct", 11, "T... -> seq(T)", {kAllTypes}, "", sequence_construct},
      {"SequenceLength", 11, "seq(T) -> int64", {kAllTypes}, "", sequence_length},
      {"SequenceAt", 11, "seq(T), index -> T", {kAllTypes}, "", sequence_at},
      {"SequenceInsert", 11, "seq(T), T, index? -> seq(T)", {kAllTypes}, "", sequence_insert},
      {"SequenceErase", 11, "seq(T), index? -> seq(T)", {kAllTypes}, "", sequence_erase},
      {"SplitToSequence",
       11,
       "T, index? -> seq(T)",
       {kAllTypes},
       "axis:int keepdims:int",
       split_to_sequence},
      {"ConcatFromSequence",
       11,
       "seq(T) -> T",
       {kAllTypes},
       "axis:int! new_axis:int",
       concat_from_sequence},
      {"Optional", 15, "A? -> A=A|#", {}, "type:type", optional},
      {"OptionalHasElement", 15, "A? -> bool", {}, "", optional_has_element},
      {"OptionalGetElement", 15, "A -> A", {}, "", optional_get_element},
  };
}

}  // namespace onnxfuse::ops
