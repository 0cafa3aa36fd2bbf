#include "runtime/trace/signature.h"

#include "core/util.h"

namespace onnxfuse::runtime {
namespace {

// Everything that can be told without evaluating the tape.
bool has_form(const Tensor& tensor, const Signature::Operand& operand) {
  if (tensor.dtype() != operand.type || tensor.rank() != length(operand.shape) ||
      tensor.is_dense() != operand.strides.empty()) {
    return false;
  }
  return !operand.elements || tensor.size() == length(*operand.elements);
}

bool has_sizes(const Tensor& tensor, const Signature::Operand& operand, const ir::Sizes& sizes) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] != sizes(operand.shape[axis])) return false;
    if (operand.strides.empty() || tensor.shape()[axis] == 1) continue;
    if (tensor.strides()[axis] != sizes(operand.strides[axis])) return false;
  }
  return true;
}

}  // namespace

const Tensor* find_tensor(const Store& store, Reference reference) {
  const auto found = store.find(reference.key);
  if (found == store.end()) return nullptr;
  if (reference.element == Reference::kWhole) return std::get_if<Tensor>(&found->second.value);
  const auto* sequence = std::get_if<SharedSequence>(&found->second.value);
  const bool exists = sequence != nullptr && reference.element < length(**sequence);
  return exists ? &(**sequence)[reference.element] : nullptr;
}

bool Signature::match(const Store& store, const ReadElements& read,
                      std::vector<const Tensor*>& tensors, ir::Sizes& sizes) const {
  for (const auto [key, kind] : presences) {
    const auto found = store.find(key);
    if ((found == store.end() ? Presence::kMissing : found->second.value.index()) != kind)
      return false;
  }
  tensors.resize(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    tensors[i] = find_tensor(store, operands[i].reference);
    if (tensors[i] == nullptr || !has_form(*tensors[i], operands[i])) return false;
  }

  const std::vector<int64_t> symbols = map_to_vector(sources, [&](const Source& source) -> int64_t {
    switch (source.kind) {
      case Source::Kind::Size:
        return tensors[source.subject]->shape()[source.index];
      case Source::Kind::Stride:
        return tensors[source.subject]->strides()[source.index];
      case Source::Kind::Element:
        return read(operands[source.subject].reference)[source.index];
      default:
        return length(*std::get<SharedSequence>(store.at(source.subject).value));
    }
  });
  if (!tape.evaluate(symbols, sizes)) return false;

  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    if (!has_sizes(*tensors[i], operand, sizes)) return false;
    if (operand.elements && sizes(*operand.elements) != read(operand.reference)) return false;
  }
  return true;
}

}  // namespace onnxfuse::runtime
