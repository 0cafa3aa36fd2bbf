#include "runtime/session/state_api.h"

#include <algorithm>

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse {
namespace {

StatePairs given_or_named(const runtime::Script& script, StatePairs pairs) {
  if (pairs.empty()) pairs = runtime::pairs_by_name(script);
  if (pairs.empty())
    fail<InputError>(
        "the model has no input named like \"past\" with an output named like \"present\"; give "
        "the pairs");
  return pairs;
}

}  // namespace

State::Impl::Impl(std::shared_ptr<runtime::SessionCore> core, StatePairs given,
                  std::optional<int64_t> capacity)
    : session(std::move(core)),
      pairs(given_or_named(session->script(), std::move(given))),
      states(*session, pairs, capacity),
      inputs(session->script().inputs),
      outputs(session->script().outputs) {
  std::erase_if(inputs, [&](const ValueInfo& info) { return pairs.contains(info.name); });
  std::erase_if(outputs, [&](const ValueInfo& info) {
    return std::ranges::count(states.layouts(), info.name, &runtime::StateLayout::output) > 0;
  });
}

State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

const StatePairs& State::pairs() const { return impl_->pairs; }
const std::vector<ValueInfo>& State::inputs() const { return impl_->inputs; }
const std::vector<ValueInfo>& State::outputs() const { return impl_->outputs; }
int64_t State::length() const { return impl_->states.length(); }
int64_t State::in_place_updates() const { return impl_->states.in_place_updates(); }
void State::truncate(int64_t length) { impl_->states.truncate(length); }
void State::reset() { impl_->states.reset(); }

std::vector<Tensor> State::run(const Feeds& feeds, const RunOptions& options) {
  RunOptions named = options;
  if (named.output_names.empty())
    named.output_names = map_to_vector(outputs(), std::mem_fn(&ValueInfo::name));

  // A run seldom adds more positions than a dynamic axis of some input has. If it does, it copies.
  int64_t added = 1;
  for (const ValueInfo& input : inputs()) {
    const auto fed = feeds.find(input.name);
    if (fed == feeds.end() || !input.shape || std::ssize(*input.shape) != fed->second.rank())
      continue;
    for (int axis = 0; axis < fed->second.rank(); ++axis) {
      const int64_t size = (*input.shape)[axis].size ? 0 : fed->second.shape()[axis];
      added = std::max(added, size > length() ? size - length() : size);
    }
  }
  return impl_->states.run(feeds, std::move(named), length() + added);
}

Tensor State::get(const std::string& input) const {
  const std::optional<Tensor> value = impl_->states.view(impl_->states.index_of(input));
  if (!value) fail<InputError>("the state {} has no value until it is set or run", quote(input));
  return value->clone();
}

void State::set(const std::string& input, const Tensor& value) {
  const int index = impl_->states.index_of(input);
  impl_->session->checker().check(input, value);
  impl_->states.adopt(index, value.clone());
}

}  // namespace onnxfuse
