#include "compiler/fusion/epilogue.h"

#include "compiler/plan/simple_epilogue.h"
#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using Kind = Instruction::Kind;

std::pair<Dim, Dim> matrix_shape(const Region& result) {
  return {product(ir::sizes_of(result.shape, 0, length(result.shape) - 1)), result.shape.back()};
}

std::optional<Kernel> as_matrix(Kernel kernel, Dim rows, Dim columns) {
  const Dims extents = map_to_vector(kernel.axes, std::mem_fn(&Kernel::Axis::extent));
  if (known_equal(extents, Dims{rows, columns})) return kernel;
  if (extents.size() > 1 || !known_equal(product(extents), rows * columns)) return std::nullopt;
  kernel.axes = {{rows}, {columns}};
  for (Access& access : kernel.accesses) {
    const Dim stride = extents.empty() ? 0 : access.strides[0];
    access.strides = {stride * columns, stride};
  }
  return kernel;
}

std::optional<Kernel> as_epilogue(const Kernel& kernel, const Region& result) {
  const auto [rows, columns] = matrix_shape(result);
  std::optional<Kernel> epilogue = as_matrix(kernel, rows, columns);
  if (!epilogue) return std::nullopt;
  for (const Instruction& instruction : epilogue->code) {
    if (instruction.kind != Kind::Load) continue;
    const Access& access = epilogue->accesses[instruction.access];
    const bool is_in_place = std::ranges::count(instruction.operands, kNone) == 3 &&
                             known_equal(access.offset, 0) && is_dense_matrix(*epilogue, access);
    if (access.buffer == result.buffer && !is_in_place) return std::nullopt;
  }
  for (Access& access : epilogue->accesses) {
    if (access.buffer == result.buffer) access.buffer = Access::kAccumulator;
  }
  return epilogue;
}

Kernel storing_epilogue(const Region& result) {
  const auto [rows, columns] = matrix_shape(result);
  const DType type = compute_type(result.type);
  return {
      .axes = {{rows}, {columns}},
      .accesses = {{Access::kAccumulator, result.type, 0, {columns, 1}},
                   {result.buffer, result.type, result.offset, {columns, 1}}},
      .code = {{.kind = Kind::Load, .type = type, .access = 0},
               {.kind = Kind::Store, .type = type, .operands = {0, kNone, kNone}, .access = 1}}};
}

}  // namespace

void attach_epilogues(Plan& plan, const Target& target) {
  std::vector<std::vector<int>> users(plan.buffers.size());
  for (int index = 0; index < length(plan.steps); ++index) {
    for (const int buffer : plan.steps[index].buffers()) {
      if (users[buffer].empty() || users[buffer].back() != index) users[buffer].push_back(index);
    }
  }
  std::vector<bool> is_absorbed(plan.steps.size());
  // Backwards, so that a kernel that reads two products goes to the later.
  for (int index = length(plan.steps) - 1; index >= 0; --index) {
    Step& step = plan.steps[index];
    Call* call = std::get_if<Call>(&step.work);
    if (call == nullptr || !(std::holds_alternative<ir::MatMul>(call->primitive) ||
                             std::holds_alternative<ir::Conv>(call->primitive))) {
      continue;
    }
    const Region& result = call->outputs[0];
    call->epilogue = storing_epilogue(result);
    if (plan.buffers[result.buffer].home != Buffer::Home::Arena ||
        users[result.buffer].size() != 2) {
      continue;
    }
    Step& reader = plan.steps[users[result.buffer][1]];
    const Kernel* kernel = std::get_if<Kernel>(&reader.work);
    if (kernel == nullptr || kernel->has_reduction()) continue;
    std::optional<Kernel> epilogue = as_epilogue(*kernel, result);
    if (!epilogue || !target.find(call->primitive)->takes_epilogue(*call, *epilogue)) continue;

    // The call moves down to where the kernel's other inputs are ready.
    call->epilogue = std::move(epilogue);
    std::vector<int> origins;
    std::ranges::set_union(step.origins, reader.origins, std::back_inserter(origins));
    reader = {std::move(step.work), std::move(origins), std::move(step.implementations),
              std::move(step.notes)};
    is_absorbed[index] = true;
  }
  std::erase_if(plan.steps,
                [&](const Step& step) { return is_absorbed[&step - plan.steps.data()]; });
}

}  // namespace onnxfuse::compiler
