#include "compiler/fusion/producers.h"

#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

// Whether each row of the call's products becomes that row of the input, and nothing else.
bool makes_only(const Call& call, const Region& input) {
  if (!call.epilogue || !is_plain_matrix(call, *call.epilogue)) return false;
  const Kernel& epilogue = *call.epilogue;
  const Dim columns = input.shape.back();
  const auto is_that_or_no_store = [&](const Instruction& x) {
    if (x.kind != Instruction::Kind::Store) return true;
    const Access& access = epilogue.accesses[x.access];
    return access.buffer == input.buffer && known_equal(access.strides, Dims{columns, 1});
  };
  return input.is_dense() && known_equal(epilogue.axes[1].extent, columns) &&
         known_equal(epilogue.axes[0].extent * columns, product(input.shape)) &&
         std::ranges::all_of(epilogue.code, is_that_or_no_store);
}

}  // namespace

void attach_producers(Plan& plan, const Target& target) {
  const std::vector<std::vector<int>> users = plan.users();
  std::vector<bool> is_absorbed(plan.steps.size());
  for (Step& step : plan.steps) {
    Call* call = std::get_if<Call>(&step.work);
    const Implementation* row = call != nullptr ? target.find(call->primitive) : nullptr;
    if (row == nullptr || !row->takes_producer) continue;
    const int buffer = call->inputs[0].buffer;
    if (plan.buffers[buffer].home != Buffer::Home::Arena || users[buffer].size() != 2 ||
        std::ranges::count(step.buffers(), buffer) != 1)
      continue;
    Step& maker = plan.steps[users[buffer][0]];
    Call* producer = std::get_if<Call>(&maker.work);
    if (producer == nullptr || !makes_only(*producer, call->inputs[0]) ||
        !row->takes_producer(*call, *producer))
      continue;
    call->producer = std::make_shared<const Call>(*producer);
    std::vector<int> origins;
    std::ranges::set_union(maker.origins, step.origins, std::back_inserter(origins));
    step.origins = std::move(origins);
    step.implementations = concatenated(maker.implementations, step.implementations);
    is_absorbed[users[buffer][0]] = true;
  }
  plan.erase_steps(is_absorbed);
}

}  // namespace onnxfuse::compiler
