#include "runtime/trace/importer.h"

#include "core/element.h"
#include "core/limits.h"

namespace onnxfuse::runtime {
namespace {

using ir::Dim;
using ir::Dims;

constexpr int64_t kUnlabelled = -2;
constexpr ir::Range kSizes{0, limits::kElements};

ir::Range range_of(DType type) {
  if (is_float(type) || type == DType::UInt64) return {};
  return {lowest_integer(type), highest_integer(type)};
}

}  // namespace

bool SizeHistory::has_changed(int64_t key, int index, int64_t value) {
  std::optional<int64_t>& seen = values_.try_emplace({key, index}, value).first->second;
  if (seen != value) seen.reset();
  return !seen;
}

Dim Importer::symbol(Source source, int64_t value, ir::Range range) {
  signature_.sources.push_back(source);
  const Dim dim = signature_.tape.symbol(value, range);
  return history_ == nullptr ? dim.concrete() : dim;
}

// Sizes with one label share a symbol if they are equal today, and the signature checks that they
// stay so.
Dim Importer::enter(Source source, int64_t value, int64_t label, ir::Range range) {
  if (label == Hint::kStatic) {
    const int64_t key = signature_.operands[source.subject].reference.key;
    const int index = source.kind == Source::Kind::Size ? source.index : -1 - source.index;
    if (history_ == nullptr || !history_->has_changed(key, index, value)) return value;
  }
  if (label < 0) return symbol(source, value, range);
  const auto [entry, is_new] = shared_.try_emplace({label, value});
  if (is_new) entry->second = symbol(source, value, range);
  return entry->second;
}

std::optional<ops::Datum> Importer::take(int64_t key, bool may_be_known) {
  const auto found = store_.find(key);
  if (found == store_.end()) {
    signature_.presences.push_back({key, Signature::Presence::kMissing});
    return std::nullopt;
  }
  const auto& [value, hint] = found->second;
  if (std::holds_alternative<Tensor>(value)) return take_tensor({key}, hint.get(), may_be_known);
  signature_.presences.push_back({key, value.index()});
  if (std::holds_alternative<std::monostate>(value)) return ops::Datum();
  return ops::TracedSequence{ops::StoredSequence{key}};
}

ir::Value Importer::take_tensor(Reference reference, const Hint* hint, bool may_be_known) {
  const Tensor& tensor = *find_tensor(store_, reference);
  const int operand = length(signature_.operands);
  signature_.operands.push_back({reference, tensor.dtype()});
  Dims& shape = signature_.operands.back().shape;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    int64_t label = Hint::kStatic;
    if (hint != nullptr)
      label = length(hint->sizes) == tensor.rank() ? hint->sizes[axis] : kUnlabelled;
    shape.push_back(
        enter({Source::Kind::Size, operand, axis}, tensor.shape()[axis], label, kSizes));
  }
  if (may_be_known && hint != nullptr && hint->elements) {
    const Dims fixed = map_to_vector(shape, [](Dim size) { return Dim(size.concrete()); });
    return builder_.literal(tensor.dtype(), fixed, elements_of(operand, &*hint->elements));
  }
  operands_.push_back(operand);
  return tensor.is_dense() ? builder_.input(tensor.dtype(), shape) : take_strided(tensor, operand);
}

// As a transposition of a tensor whose axes are in the order of memory. Strides of 0 and 1, and
// those that continue the axis before, are known to the compiler.
ir::Value Importer::take_strided(const Tensor& tensor, int operand) {
  std::vector<int> order = integers(0, tensor.rank());
  std::ranges::stable_sort(order, std::greater{}, [&](int axis) {
    const bool is_walked = tensor.shape()[axis] > 1 && tensor.strides()[axis] != 0;
    return is_walked ? std::abs(tensor.strides()[axis]) : INT64_MAX;
  });
  const Dims shape = signature_.operands[operand].shape;
  Dims strides(shape.size());
  Dim continued = 1;
  int64_t continued_today = 1;
  for (int place = tensor.rank() - 1; place >= 0; --place) {
    const int axis = order[place];
    const int64_t stride = tensor.shape()[axis] == 1 ? continued_today : tensor.strides()[axis];
    if (stride == 0) continue;
    const ir::Range range = stride > 0 ? ir::Range{1, INT64_MAX} : ir::Range{INT64_MIN, -1};
    strides[axis] = stride == continued_today ? continued
                    : stride == 1 ? 1
                                  : symbol({Source::Kind::Stride, operand, axis}, stride, range);
    continued = strides[axis] * shape[axis];
    continued_today = stride * tensor.shape()[axis];
  }
  signature_.operands[operand].strides = strides;
  orders_[operand] = order;
  return transpose(
      builder_.input(tensor.dtype(), ir::permuted(shape, order), ir::permuted(strides, order)),
      ir::inverse(order));
}

const Dims& Importer::elements_of(int operand, const std::vector<int64_t>* labels) {
  std::optional<Dims>& elements = signature_.operands[operand].elements;
  if (elements) return *elements;
  const ir::Range range = range_of(signature_.operands[operand].type);
  const std::vector<int64_t>& values = read_(signature_.operands[operand].reference);
  return elements.emplace(map_to_vector(integers(0, length(values)), [&](int i) {
    return enter({Source::Kind::Element, operand, i}, values[i],
                 labels ? (*labels)[i] : kUnlabelled, range);
  }));
}

ir::Elements Importer::read(const ir::Node& input, int origin) {
  const int operand = operand_of(input);
  signature_.operands[operand].origin = origin;
  const Dims& elements = elements_of(operand, nullptr);
  const auto order = orders_.find(operand);
  if (order == orders_.end()) return elements;

  // The node has the axes in another order than the tensor.
  const ir::Node whole{ir::Literal{elements}, input.type, signature_.operands[operand].shape};
  const auto walk = [](int source) { return ir::View::Axis{source, 1}; };
  const ir::View view{map_to_vector(order->second, walk), Dims(input.rank())};
  return evaluate(ir::Node{view, input.type, input.shape, {&whole}}, {&elements});
}

std::optional<int> Importer::as_operand(ir::Value value) const {
  if (!value.node().is<ir::Input>() || unshared_.contains(&value.node())) return std::nullopt;
  const int operand = operand_of(value.node());
  return orders_.contains(operand) ? std::nullopt : std::optional(operand);
}

Dim Importer::length_of(int64_t key) {
  const auto [entry, is_new] = lengths_.try_emplace(key);
  if (is_new) {
    entry->second = symbol({Source::Kind::Length, key},
                           length(*std::get<SharedSequence>(store_.at(key).value)), kSizes);
  }
  return entry->second;
}

ir::Value Importer::element_of(int64_t key, int position) {
  const Reference reference{key, position};
  if (const auto known = elements_.find(reference); known != elements_.end()) return known->second;
  return elements_.emplace(reference, take_tensor(reference, store_.at(key).hint.get(), false))
      .first->second;
}

ir::Values Importer::open(int64_t key) {
  return map_to_vector(integers(0, static_cast<int>(length_of(key).concrete())),
                       [&](int position) { return element_of(key, position); });
}

}  // namespace onnxfuse::runtime
