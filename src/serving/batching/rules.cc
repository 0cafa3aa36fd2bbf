#include "serving/batching/rules.h"

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::batching {
namespace {

bool has_dynamic_rows(const ValueInfo& input) {
  return !input.is_sequence && (!input.shape || (!input.shape->empty() && !(*input.shape)[0].size));
}

Tensor fill_for(const ValueInfo& input, double value) {
  Tensor fill = Tensor::from_doubles(input.dtype, {}, std::span(&value, 1));
  if (!is_float(input.dtype) && fill.to_doubles()[0] != value) {
    fail<InputError>("input {} cannot be padded with {}, for it is {}", quote(input.name), value,
                     input.describe());
  }
  return fill;
}

bool suits(const Tensor& tensor, const InputRule& rule) {
  const ValueInfo& info = *rule.info;
  return tensor.dtype() == info.dtype && (!info.shape || length(*info.shape) == tensor.rank());
}

void append_number(std::string& text, int64_t number) {
  text.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_text(std::string& text, std::string_view piece) {
  append_number(text, std::ssize(piece));
  text += piece;
}

}  // namespace

Rules::Rules(const runtime::Script& script, const std::map<std::string, double>& pad) {
  for (const ValueInfo& input : script.inputs)
    inputs_[input.name] = {&input, has_dynamic_rows(input)};
  for (const ValueInfo& input : script.defaults) inputs_[input.name] = {&input};
  if (std::ranges::none_of(script.inputs, has_dynamic_rows)) {
    fail<InputError>(
        "no input of the model has a dynamic first axis, on which requests could be joined; export "
        "it with a dynamic batch");
  }
  for (const auto& [name, value] : pad) {
    const auto found = inputs_.find(name);
    if (found == inputs_.end()) {
      fail<InputError>(
          "pad names {}, but the model's inputs are {}", quote(name),
          join(script.inputs, ", ", [](const ValueInfo& input) { return quote(input.name); }));
    }
    InputRule& rule = found->second;
    if (!rule.has_rows) {
      fail<InputError>("input {} cannot be padded, for it is {}, with no dynamic first axis",
                       quote(name), rule.info->describe());
    }
    rule.fill = fill_for(*rule.info, value);
  }
}

void Rules::classify(Request& request) const {
  std::string kind;
  append_number(kind, std::ssize(request.options.output_names));
  for (const std::string& name : request.options.output_names) append_text(kind, name);
  request.parts.reserve(request.feeds.size());
  for (const auto& [name, tensor] : request.feeds) {
    const auto found = inputs_.find(name);
    if (found == inputs_.end() || !suits(tensor, found->second)) return;
    const InputRule& rule = found->second;
    request.parts.push_back({&rule, &tensor});
    append_number(kind, reinterpret_cast<intptr_t>(&rule));
    append_number(kind, tensor.rank());
    for (int axis = rule.has_rows ? 1 : 0; axis < tensor.rank(); ++axis) {
      if (!rule.pads(axis)) append_number(kind, tensor.shape()[axis]);
    }
    if (!rule.has_rows) {
      append_text(kind, {static_cast<const char*>(tensor.data()), tensor.bytes()});
      continue;
    }
    if (tensor.rank() == 0 || tensor.size() == 0) return;
    if (request.rows == 0) request.rows = tensor.shape()[0];
    if (request.rows != tensor.shape()[0]) return;
  }
  if (request.rows > 0) request.kind = std::move(kind);
}

}  // namespace onnxfuse::batching
