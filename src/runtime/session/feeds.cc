#include "runtime/session/feeds.h"

#include <cstring>

#include "core/limits.h"
#include "core/storage.h"

namespace onnxfuse::runtime {
namespace {

std::string list_names(const std::vector<ValueInfo>& infos) {
  constexpr size_t kMostShown = 20;
  const std::span shown(infos.data(), std::min(infos.size(), kMostShown));
  const std::string names =
      join(shown, ", ", [](const ValueInfo& info) { return quote(info.name); });
  return infos.empty() ? "none" : infos.size() > kMostShown ? names + " and more" : names;
}

bool fits(const Tensor& tensor, const ValueInfo& info) {
  const auto agrees = [](const Dimension& axis, int64_t size) {
    return axis.size.value_or(size) == size;
  };
  // The shape that is declared for a sequence seldom suits all of its tensors.
  return !info.shape || info.is_sequence || std::ranges::equal(*info.shape, tensor.shape(), agrees);
}

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
}

}  // namespace

FeedChecker::FeedChecker(const Script& script, Device device, bool takes_strides, int mask_slot)
    : script_(script), device_(device), takes_strides_(takes_strides) {
  std::map<std::string, int64_t> labels;
  int64_t next_label = 0;
  const auto label_of = [&](const Dimension& axis) {
    if (axis.size) return Hint::kStatic;
    return axis.name.empty() ? next_label++
                             : labels.try_emplace(axis.name, next_label++).first->second;
  };
  for (size_t i = 0; i < script.input_slots.size(); ++i) {
    const ValueInfo& info =
        i < script.inputs.size() ? script.inputs[i] : script.defaults[i - script.inputs.size()];
    Hint hint;
    if (info.shape && !info.is_sequence) hint.sizes = map_to_vector(*info.shape, label_of);
    inputs_[info.name] = {&info, script.input_slots[i], std::make_shared<Hint>(std::move(hint))};
  }
  for (const auto& [name, input] : inputs_) {
    if (input.slot == mask_slot) expect_sizes_of_mask(Hint(*input.hint));
  }
  for (int i = 0; i < length(script.outputs); ++i) outputs_.emplace(script.outputs[i].name, i);
  for (size_t i = 0; i < script.node_outputs.size(); ++i)
    node_outputs_.emplace(script.node_outputs[i].name, script.node_output_slots[i]);
}

// Leading axes that have no name most likely count the mask's tokens.
void FeedChecker::expect_sizes_of_mask(const Hint& mask) {
  for (auto& [name, input] : inputs_) {
    Hint hint = *input.hint;
    for (size_t axis = 0; axis < std::min(mask.sizes.size(), hint.sizes.size()); ++axis) {
      const Dimension& declared = (*input.info->shape)[axis];
      if (!declared.size && declared.name.empty() && mask.sizes[axis] != Hint::kStatic)
        hint.sizes[axis] = mask.sizes[axis];
    }
    input.hint = std::make_shared<Hint>(std::move(hint));
  }
}

const FeedChecker::Input& FeedChecker::find_input(const std::string& name) const {
  const auto found = inputs_.find(name);
  if (found == inputs_.end()) {
    fail<InputError>("the model has no input {}; its inputs are {}", quote(name),
                     list_names(script_.inputs));
  }
  return found->second;
}

int FeedChecker::find_output(const std::string& name) const {
  const auto found = outputs_.find(name);
  if (found == outputs_.end()) {
    fail<InputError>("the model has no output {}; its outputs are {}", quote(name),
                     list_names(script_.outputs));
  }
  return found->second;
}

void FeedChecker::check(const std::string& name, const Tensor& tensor) const {
  const RunOptions options;
  RunArguments unused{.options = options};
  add_feed(name, tensor, unused);
}

Slots FeedChecker::output_slots(const std::vector<std::string>& names) const {
  if (names.empty()) return script_.output_slots;
  return map_to_vector(names, [&](const std::string& name) {
    const auto inner = node_outputs_.find(name);
    return inner != node_outputs_.end() ? inner->second : script_.output_slots[find_output(name)];
  });
}

Tensor FeedChecker::checked(const Input& input, const Tensor& tensor,
                            RunArguments& arguments) const {
  const ValueInfo& info = *input.info;
  const auto refuse = [&](const std::string& remedy) {
    fail<InputError>("input {} is {}, but the model takes {}; {}", quote(info.name),
                     tensor.describe(), info.describe(), remedy);
  };
  if (tensor.dtype() != info.dtype) refuse(fmt::format("convert it to {}", name_of(info.dtype)));
  if (script_.has_exact_shapes && !fits(tensor, info)) {
    refuse(tensor.rank() == length(*info.shape)
               ? "give it the sizes that the model fixes"
               : fmt::format("give it rank {}, not {}", info.shape->size(), tensor.rank()));
  }
  if (!tensor.device().is_cpu()) {
    if (tensor.device() != device_) {
      fail<InputError>(
          "input {} is on {}, but the session runs on {}; move it there or to the host",
          quote(info.name), tensor.device().name(), device_.name());
    }
    if (!is_aligned(tensor))
      fail<InputError>("input {} is not aligned to its elements; copy it", quote(info.name));
    arguments.to_host = false;
    return tensor;
  }
  if (!tensor.is_dense() && (!is_aligned(tensor) || !takes_strides_)) return dense_copy(tensor);
  if (is_aligned(tensor)) return tensor;
  return Tensor::copy_of(tensor.dtype(), tensor.shape(),
                         {static_cast<const std::byte*>(tensor.data()), tensor.bytes()});
}

void FeedChecker::add_feed(const std::string& name, const Tensor& tensor,
                           RunArguments& arguments) const {
  const Input& input = find_input(name);
  if (input.info->is_sequence)
    fail<InputError>("input {} must be a sequence of tensors", quote(name));
  arguments.store.emplace(input.slot, Stored{checked(input, tensor, arguments), input.hint});
}

void FeedChecker::add_feed(const std::string& name, const Value& value,
                           RunArguments& arguments) const {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return add_feed(name, *tensor, arguments);
  const Input& input = find_input(name);
  const auto* sequence = std::get_if<Sequence>(&value);
  if (sequence == nullptr ? !input.info->is_optional : !input.info->is_sequence) {
    fail<InputError>("input {} is {}, but the model takes {}", quote(name),
                     sequence == nullptr ? "empty" : "a sequence", input.info->describe());
  }
  Stored& stored = arguments.store[input.slot] = {{}, input.hint};
  if (sequence == nullptr) return;
  if (sequence->size() > limits::kSequenceLength) {
    fail<InputError>("input {} has {} tensors, past the limit of {}", quote(name), sequence->size(),
                     limits::kSequenceLength);
  }
  stored.value = std::make_shared<Sequence>(map_to_vector(
      *sequence, [&](const Tensor& tensor) { return checked(input, tensor, arguments); }));
}

void FeedChecker::check_destination(const std::string& name, const Tensor& tensor,
                                    const RunArguments& arguments) const {
  const ValueInfo& info = script_.outputs[find_output(name)];
  const auto refuse = [&](const std::string& why) {
    fail<InputError>("the tensor given for output {}, {}, {}", quote(name), tensor.describe(), why);
  };
  if (info.is_sequence || tensor.dtype() != info.dtype) refuse("must be " + info.describe());
  if (tensor.device() != device_) {
    refuse(fmt::format("is on {}, but the session runs on {}", tensor.device().name(),
                       device_.name()));
  }
  if (tensor.is_read_only()) refuse("is read-only");
  if (!tensor.is_dense() || !is_aligned(tensor))
    refuse("must be contiguous and aligned to its elements");
  const std::span pasts = script_.pasts_of(script_.output_slots[find_output(name)]);
  for (const auto& [input_name, input] : inputs_) {
    for (int element = Reference::kWhole;; ++element) {
      const Tensor* fed = find_tensor(arguments.store, {input.slot, element});
      if (fed != nullptr && overlap(tensor, *fed) &&
          !(contains(pasts, input.slot) && coincide(tensor, *fed)))
        refuse("overlaps input " + quote(input_name));
      if (fed == nullptr && element != Reference::kWhole) break;
    }
  }
  for (const auto& [other_name, other] : arguments.options.outputs) {
    if (other_name != name && overlap(tensor, other))
      refuse("overlaps that for " + quote(other_name));
  }
}

void FeedChecker::finish(RunArguments& arguments) const {
  for (size_t i = 0; i < script_.inputs.size(); ++i) {
    const ValueInfo& info = script_.inputs[i];
    if (arguments.store.try_emplace(script_.input_slots[i]).second && !info.is_optional) {
      fail<InputError>("input {} is missing; feed it a {}", quote(info.name), info.describe());
    }
  }
  const RunOptions& options = arguments.options;
  if (options.keep_on_device) arguments.to_host = !*options.keep_on_device;
  if (options.outputs.empty()) return;

  const std::vector<std::string> wanted =
      options.output_names.empty() ? map_to_vector(script_.outputs, std::mem_fn(&ValueInfo::name))
                                   : options.output_names;
  for (const auto& [name, tensor] : options.outputs) {
    check_destination(name, tensor, arguments);
    if (!contains(wanted, name)) {
      fail<InputError>("a tensor is given for output {}, which is not among those asked for",
                       quote(name));
    }
  }
  arguments.provide_output = [wanted, &options](size_t index, DType type,
                                                const Shape& shape) -> std::optional<Tensor> {
    const std::string& name = wanted[index];
    const auto given = options.outputs.find(name);
    if (given == options.outputs.end() || std::ranges::find(wanted, name) != wanted.begin() + index)
      return std::nullopt;
    if (given->second.shape() != shape) {
      fail<InputError>("output {} will be {}, but the tensor given for it is {}", quote(name),
                       describe(type, shape), given->second.describe());
    }
    return given->second;
  };
}

}  // namespace onnxfuse::runtime
