#include "runtime/session/state_layout.h"

#include <algorithm>

#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::runtime {
namespace {

std::string axis_name(const ValueInfo& info, int axis) {
  return info.shape && axis < length(*info.shape) ? (*info.shape)[axis].name : "";
}

}  // namespace

StatePairs pairs_by_name(const Script& script) {
  StatePairs pairs;
  for (const ValueInfo& input : script.inputs) {
    for (const std::string_view past : {"past_key_values", "past"}) {
      const size_t start = input.name.find(past);
      if (start == std::string::npos) continue;
      const std::string output = std::string(input.name).replace(start, past.size(), "present");
      if (std::ranges::count(script.outputs, output, &ValueInfo::name) > 0)
        pairs.emplace(input.name, output);
    }
  }
  return pairs;
}

StateLayout::StateLayout(const SessionCore& session, const StatePairs& pairs,
                         const std::string& name)
    : input(&session.checker().input_info(name)),
      output(pairs.at(name)),
      slot(session.checker().input_slot(name)) {
  const ValueInfo& present = session.checker().output_info(output);
  if (input->is_sequence || present.is_sequence || input->dtype != present.dtype) {
    fail<InputError>("input {} is {} and output {} is {}; a state is a tensor of one type",
                     quote(name), input->describe(), quote(output), present.describe());
  }
  // Whether an input that is fed has an axis of that name, or with `only_first` begins with one.
  const auto is_fed = [&](const std::string& axis, bool only_first) {
    return !axis.empty() && std::ranges::any_of(session.script().inputs, [&](const ValueInfo& fed) {
      if (pairs.contains(fed.name) || !fed.shape) return false;
      return only_first ? axis_name(fed, 0) == axis
                        : std::ranges::count(*fed.shape, axis, &Dimension::name) > 0;
    });
  };
  std::vector<int> open = integers(0, input->shape ? length(*input->shape) : 0);
  std::erase_if(open, [&](int axis) { return (*input->shape)[axis].size.has_value(); });

  auto batch =
      std::ranges::find_if(open, [&](int axis) { return is_fed(axis_name(*input, axis), true); });
  if (batch == open.end())
    batch = std::ranges::find_if(
        open, [&](int axis) { return axis < 2 && axis_name(*input, axis).empty(); });
  if (batch != open.end()) batch_axis = *batch;

  const auto growing = std::ranges::find_if(open, [&](int axis) {
    const std::string own = axis_name(*input, axis);
    return axis != batch_axis && !(own == axis_name(present, axis) && is_fed(own, false));
  });
  if (growing != open.end()) growing_axis = *growing;
}

Tensor StateLayout::first_value(int64_t batch, const std::map<std::string, int64_t>& named) const {
  const auto refuse = [&] {
    fail<InputError>("the state {} is {}, which does not tell its shape; set its first value",
                     quote(input->name), input->describe());
  };
  if (!input->shape) refuse();
  Shape shape;
  for (const auto& [size, name] : *input->shape) {
    const int axis = length(shape);
    if (!size && axis != growing_axis && axis != batch_axis && !named.contains(name)) refuse();
    shape.push_back(size                   ? *size
                    : axis == growing_axis ? 0
                    : axis == batch_axis   ? batch
                                           : named.at(name));
  }
  return host_zeros(input->dtype, shape);
}

}  // namespace onnxfuse::runtime
