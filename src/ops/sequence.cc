// Sequences and optionals.

#include "core/limits.h"
#include "ops/operator.h"
#include "ops/slicing.h"

namespace onnxfuse::ops {
namespace {

Data sequence_of(Values tensors) { return {TracedSequence{.tail = std::move(tensors)}}; }

TracedSequence unopened(OpContext& op) {
  const auto* sequence = std::get_if<TracedSequence>(&op.datum(0));
  return sequence != nullptr ? *sequence : TracedSequence{.tail = op.sequence(0)};
}

Dim length_of(OpContext& op, const TracedSequence& sequence) {
  return (sequence.head ? op.host().length_of(*sequence.head) : 0) + sequence.tail.size();
}

void check_length(OpContext& op, Dim count) {
  if (count > limits::kSequenceLength)
    op.reject("a sequence of {} tensors is past the limit of {}", count.text(),
              limits::kSequenceLength);
}

// `given` as a position from 0 in a sequence of `count`, up to `highest`.
Dim position(OpContext& op, Dim given, Dim count, Dim highest) {
  if (highest < 0) op.reject("the sequence is empty");
  if (given < -count || given > highest) {
    op.reject("position {} is out of range for a sequence of {}; use one from {} to {}",
              given.text(), count.text(), (-count).text(), highest.text());
  }
  return select(is_less(given, 0), given + count, given);
}

// At the position `given`, which for an insertion counts among the tensors that were there before.
TracedSequence edited(OpContext& op, TracedSequence sequence, SequenceEdit::Kind kind, Dim given) {
  // So few positions cost fewer traces than the stage that would be added.
  constexpr size_t kFewTensors = 8;
  const auto describe = [&] {
    const Dim count = length_of(op, sequence);
    return SequenceEdit{
        kind,
        position(op, given, kind == SequenceEdit::Kind::MoveLast ? count - 1 : count, count - 1)};
  };
  if (sequence.head || (!given.known() && sequence.tail.size() > kFewTensors)) {
    if (const auto stored = op.host().edit(sequence, describe)) return {stored};
  }
  const SequenceEdit edit = describe();
  Values tensors =
      concatenated(sequence.head ? op.host().open(*sequence.head) : Values{}, sequence.tail);
  edit.apply(tensors, edit.position.concrete());
  return {.tail = tensors};
}

Data sequence_empty(OpContext& /*op*/) { return sequence_of({}); }
Data sequence_construct(OpContext& op) {
  check_length(op, op.input_count());
  return sequence_of(op.inputs());
}

Value sequence_length(OpContext& op) {
  return op.builder().integer(DType::Int64, length_of(op, unopened(op)));
}

Value sequence_at(OpContext& op) {
  const TracedSequence sequence = unopened(op);
  const Dim given = op.dim(1);
  const int64_t fixed = given.known().value_or(INT64_MIN);
  if (fixed < 0 && fixed >= -length(sequence.tail)) return sequence.tail.end()[fixed];
  if (fixed >= 0 && sequence.head && given < op.host().length_of(*sequence.head))
    return op.host().element_of(*sequence.head, static_cast<int>(fixed));
  const auto [head, tail] = edited(op, sequence, SequenceEdit::Kind::Isolate, given);
  return head ? op.host().element_of(*head, 0) : tail[0];
}

Data sequence_insert(OpContext& op) {
  TracedSequence sequence = unopened(op);
  sequence.tail.push_back(op.input(1));
  check_length(op, length_of(op, sequence));
  return {op.has_input(2) ? edited(op, sequence, SequenceEdit::Kind::MoveLast, op.dim(2))
                          : sequence};
}

Data sequence_erase(OpContext& op) {
  return {edited(op, unopened(op), SequenceEdit::Kind::Erase, op.has_input(1) ? op.dim(1) : -1)};
}

Data split_to_sequence(OpContext& op) {
  const int axis = op.axis(op.integer("axis"));
  if (op.has_input(1) && op.input(1).rank() > 0) {
    return sequence_of(split_by_sizes(op, axis, op.dims(1)));
  }
  const Dim extent = op.input(0).size(axis);
  const Dim size = op.has_input(1) ? op.dim(1) : 1;
  if (size < 1) op.reject("it cannot split into pieces of {}", size.text());
  const int64_t count = divide_up(extent, size).concrete();
  check_length(op, count);
  Dims sizes(count, size);
  if (count > 0 && op.has_input(1)) sizes.back() = extent - size * (count - 1);
  const bool drops_axis = !op.has_input(1) && !op.flag("keepdims", true);
  return sequence_of(map_to_vector(split_by_sizes(op, axis, sizes), [&](Value piece) {
    return drops_axis ? squeeze(piece, {axis}) : piece;
  }));
}

Value concat_from_sequence(OpContext& op) {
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

Data optional(OpContext& op) { return {op.has_input(0) ? op.datum(0) : Datum()}; }

Value optional_has_element(OpContext& op) {
  return op.builder().integer(DType::Bool, op.has_input(0) ? 1 : 0);
}

Data optional_get_element(OpContext& op) {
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
