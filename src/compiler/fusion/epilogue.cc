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

// Moves the axes along which `lead` walks `count` positions that lie `step` apart to the front of
// those from `end` on, and splits one that goes further. Gives where they then start.
std::optional<int> gather_axes(Kernel& kernel, int lead, int end, Dim step, Dim count) {
  if (known_equal(count, 1)) {
    kernel.insert_axis(
        end, 1, [&](const Access& access) { return &access == &kernel.accesses[lead] ? step : 0; });
    return end;
  }
  while (!known_equal(count, 1)) {
    const auto strides = std::span(kernel.accesses[lead].strides).first(end);
    const auto found = std::ranges::find_if(strides, [&](Dim x) { return known_equal(x, step); });
    if (found == strides.end()) return std::nullopt;
    auto axis = static_cast<int>(found - strides.begin());
    std::optional<Dim> rest = known_quotient(count, kernel.axes[axis].extent);
    if (!rest) {
      const std::optional<Dim> outer = known_quotient(kernel.axes[axis].extent, count);
      if (!outer) return std::nullopt;
      kernel.insert_axis(axis, *outer,
                         [&](const Access& access) { return access.strides[axis] * count; });
      kernel.axes[++axis].extent = count;
      rest = 1;
      ++end;
    }
    step *= kernel.axes[axis].extent;
    count = *rest;
    const auto move_back = [&](auto& list) {
      std::rotate(list.begin() + axis, list.begin() + axis + 1, list.begin() + end);
    };
    move_back(kernel.axes);
    for (Access& access : kernel.accesses) move_back(access.strides);
    --end;
  }
  return end;
}

// With the axes that `EpilogueLayout` describes, if the kernel reads each product just once.
std::optional<Kernel> as_epilogue(const Kernel& kernel, const Region& result) {
  const auto [rows, columns] = matrix_shape(result);
  int lead = kNone;
  std::optional<Dim> second_panel;
  for (const Instruction& instruction : kernel.code) {
    if (instruction.kind != Kind::Load) continue;
    const Access& access = kernel.accesses[instruction.access];
    if (access.buffer != result.buffer) continue;
    if (lead == kNone) lead = instruction.access;
    if (std::ranges::count(instruction.operands, kNone) != 3 ||
        !known_equal(access.strides, kernel.accesses[lead].strides))
      return std::nullopt;
    if (known_equal(access.offset, 0)) continue;
    if (!known_equal(2 * access.offset, columns)) return std::nullopt;
    second_panel = access.offset;
  }
  std::optional<Kernel> epilogue = kernel;
  std::optional<int> left = length(kernel.axes);
  if (lead == kNone) return std::nullopt;
  left = gather_axes(*epilogue, lead, *left, 1, second_panel.value_or(columns));
  if (left) left = gather_axes(*epilogue, lead, *left, columns, rows);
  if (left != 0) return std::nullopt;
  for (Access& access : epilogue->accesses) {
    if (access.buffer == result.buffer) access.strides = epilogue->accesses[lead].strides;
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
  const std::vector<std::vector<int>> users = plan.users();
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
  plan.erase_steps(is_absorbed);
}

}  // namespace onnxfuse::compiler
