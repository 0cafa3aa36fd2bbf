#include "runtime/trace/exports.h"

#include <atomic>

namespace onnxfuse::runtime {
namespace {

int64_t next_serial() {
  static std::atomic<int64_t> count = 0;
  return ++count;
}

}  // namespace

Exporter::Exporter(Trace& trace, Importer& importer)
    : trace_(trace), importer_(importer), serial_(next_serial()) {}

std::vector<int64_t> Exporter::labels(const ir::Dims& dims) const {
  return map_to_vector(dims, [&](ir::Dim dim) {
    return dim.is_static() ? Hint::kStatic : serial_ << 24 | dim.identity().first;
  });
}

ExportedTensor Exporter::computed(ir::Value value) {
  // Each of the caller's results has memory of its own.
  int& position = positions_.try_emplace(&value.node(), length(outputs_)).first->second;
  if (trace_.is_last) position = length(outputs_);
  if (position == length(outputs_)) outputs_.push_back(value);
  return {ExportedTensor::Kind::Computed, position, value.type(), value.shape()};
}

// These outputs go first, for the compiler gives a value that is listed twice to the first.
void Exporter::add_overwrite(int64_t key, ir::Value scatter, int operand) {
  overwrites_[key] = length(outputs_);
  outputs_.push_back(scatter);
  trace_.overwritten.push_back(operand);
}

Export& Exporter::add(int64_t key, const ops::Datum& datum) {
  Export& entry = trace_.exports.emplace_back(Export{key});
  if (const auto* value = std::get_if<ir::Value>(&datum)) {
    entry.kind = Export::Kind::Tensor;
    Hint hint{labels(value->shape())};
    const auto* literal = value->node().as<ir::Literal>();
    const std::optional<int> operand = importer_.as_operand(*value);
    if (overwrites_.contains(key)) {
      entry.tensors = {
          {ExportedTensor::Kind::State, overwrites_[key], value->type(), value->shape()}};
    } else if (literal != nullptr && !trace_.is_last) {
      entry.tensors = {
          {ExportedTensor::Kind::Known, 0, value->type(), value->shape(), literal->elements}};
      hint.elements = labels(literal->elements);
    } else if (operand && !trace_.is_last) {
      entry.tensors = {{ExportedTensor::Kind::Operand, *operand}};
    } else {
      entry.tensors = {computed(*value)};
    }
    entry.hint = std::make_shared<Hint>(std::move(hint));
  } else if (const auto* sequence = std::get_if<ops::TracedSequence>(&datum)) {
    entry.kind = Export::Kind::Sequence;
    if (sequence->head) entry.head = sequence->head->key;
    entry.tensors =
        map_to_vector(sequence->tail, [&](ir::Value tensor) { return computed(tensor); });
  }
  return entry;
}

}  // namespace onnxfuse::runtime
