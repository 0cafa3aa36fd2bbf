#include "ops/context.h"

#include "core/limits.h"

namespace onnxfuse::ops {

bool OpContext::has_input(int index) const {
  return index < input_count() && !std::holds_alternative<std::monostate>(inputs_[index]);
}

Value OpContext::input(int index) const {
  if (index >= input_count() || node_.inputs[index].empty()) reject("input {} is missing", index);
  const auto* value = std::get_if<Value>(&inputs_[index]);
  if (value == nullptr) reject("input {} holds no tensor", quote(node_.inputs[index]));
  return *value;
}

Values OpContext::inputs() const {
  return map_to_vector(onnxfuse::integers(0, input_count()), [&](int i) { return input(i); });
}

Values OpContext::sequence(int index) const {
  const auto* sequence = std::get_if<TracedSequence>(&inputs_[index]);
  if (sequence == nullptr) reject("input {} holds no sequence", quote(node_.inputs[index]));
  return concatenated(sequence->head ? host_.open(*sequence->head) : Values{}, sequence->tail);
}

Value OpContext::input(int index, int rank) const {
  if (input(index).rank() != rank) reject("{}, must have rank {}", describe(index), rank);
  return input(index);
}

Value OpContext::input_of_rank_at_least(int index, int rank) const {
  if (input(index).rank() < rank) reject("{}, must have rank {} or more", describe(index), rank);
  return input(index);
}

Value OpContext::input_shaped(int index, const Dims& shape) const {
  if (input(index).shape() != shape) {
    reject("{}, must have shape {}", describe(index), ir::text(shape));
  }
  return input(index);
}

Value OpContext::scalar(int index) const {
  if (input(index).size() != 1) reject("{}, must hold exactly one element", describe(index));
  return ir::reshape(input(index), {});
}

std::vector<int64_t> OpContext::concrete(int index) const {
  return map_to_vector(dims(index), std::mem_fn(&Dim::concrete));
}

Value OpContext::known(int index) const {
  const ir::Elements elements = dims(index);
  const auto fixed = [](Dim size) { return Dim(size.concrete()); };
  return builder().literal(input(index).type(), map_to_vector(input(index).shape(), fixed),
                           elements);
}

Dims OpContext::sizes(int index) const {
  Dims values = dims(index);
  if (std::ranges::any_of(values, [](Dim size) { return size < 0; })) {
    reject("input {} holds {}; sizes cannot be negative", quote(node_.inputs[index]),
           ir::text(values));
  }
  return values;
}

std::optional<Dims> OpContext::dims(int index, std::string_view attribute) const {
  if (has_input(index)) return dims(index);
  const auto* values = node_.attribute<std::vector<int64_t>>(attribute);
  return values ? std::optional(Dims(values->begin(), values->end())) : std::nullopt;
}

std::optional<std::vector<int64_t>> OpContext::concrete(int index,
                                                        std::string_view attribute) const {
  const std::optional<Dims> values = dims(index, attribute);
  return values ? std::optional(map_to_vector(*values, std::mem_fn(&Dim::concrete))) : std::nullopt;
}

bool OpContext::flag(std::string_view name, bool fallback) const {
  return integer(name, fallback ? 1 : 0) != 0;
}

std::string OpContext::text(std::string_view name, const char* fallback) const {
  const auto given = get<std::string>(name, "");
  return given.empty() ? fallback : given;
}

std::vector<int64_t> OpContext::integers(std::string_view name,
                                         std::vector<int64_t> fallback) const {
  return get(name, std::move(fallback));
}

int64_t OpContext::positive(std::string_view name, int64_t fallback) const {
  const int64_t value = integer(name, fallback);
  if (value <= 0) reject("attribute {} is {}; it must be positive", quote(name), value);
  return value;
}

int OpContext::axis(int64_t axis, int index, int added) const {
  const int rank = input(index).rank() + added;
  if (rank > limits::kRank) reject("rank {} is past the limit of {}", rank, limits::kRank);
  if (rank == 0) reject("axis {} is out of range for {}, which has no axes", axis, describe(index));
  if (axis < -rank || axis >= rank) {
    reject("axis {} is out of range for {}; use an axis from {} to {}", axis, describe(index),
           -rank, rank - 1);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> OpContext::axes(const std::vector<int64_t>& axes, int index, int added) const {
  return map_to_vector(axes, [&](int64_t each) { return axis(each, index, added); });
}

std::vector<int> OpContext::distinct_axes(const std::vector<int64_t>& axes, int index,
                                          int added) const {
  std::vector<int> distinct;
  for (const int each : this->axes(axes, index, added)) {
    if (contains(distinct, each)) {
      reject("axes [{}] name axis {} twice; list each once", join(axes, ","), each);
    }
    distinct.push_back(each);
  }
  return distinct;
}

std::string OpContext::describe(int index) const {
  return fmt::format("input {}, {}", quote(node_.inputs[index]), input(index).describe());
}

}  // namespace onnxfuse::ops
