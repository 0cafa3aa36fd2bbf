#include "compiler/fusion/scattered_stores.h"

#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

bool is_plain_overwrite(const Call& call) {
  const auto* how = std::get_if<ir::Scatter>(&call.primitive);
  return how != nullptr && how->is_in_place && how->rows_are_unique && !how->combine;
}

// The strides of a walk through a dense matrix, as one among its rows and one within a row.
std::optional<std::pair<Dims, Dims>> by_row_and_column(Kernel& kernel, int walk, Dim width) {
  Dims across;
  Dims along;
  for (int axis = 0; axis < length(kernel.axes); ++axis) {
    const Dim stride = kernel.accesses[walk].strides[axis];
    const Dim extent = kernel.axes[axis].extent;
    const std::optional<Dim> row_stride = known_quotient(stride, width);
    const std::optional<Dim> in_row = known_quotient(width, stride);
    if (row_stride || (in_row && known_quotient(*in_row, extent))) {
      across.push_back(row_stride.value_or(0));
      along.push_back(row_stride ? 0 : stride);
      continue;
    }
    // The axis runs on from one row into the next.
    const std::optional<Dim> rows = in_row ? known_quotient(extent, *in_row) : std::nullopt;
    if (!rows) return std::nullopt;
    kernel.axes[axis].extent = *in_row;
    kernel.insert_axis(axis, *rows, [&](const Access& x) { return x.strides[axis] * *in_row; });
    across.push_back(1);
    along.push_back(0);
  }
  return std::pair(across, along);
}

std::optional<Kernel> storing_in_rows(Kernel kernel, const Call& scatter) {
  using Kind = Instruction::Kind;
  const Region& rows = scatter.inputs[1];
  const Region& updates = scatter.inputs[2];
  const Region& result = scatter.outputs[0];
  Instruction store = kernel.code.back();
  if (kernel.has_reduction() ||
      std::ranges::count(kernel.code, Kind::Store, &Instruction::kind) != 1 ||
      std::ranges::count(kernel.accesses, scatter.inputs[0].buffer, &Access::buffer) > 0 ||
      !known_equal(kernel.accesses[store.access].offset, 0) || !known_equal(updates.offset, 0))
    return std::nullopt;
  const auto strides = by_row_and_column(kernel, store.access, updates.shape[1]);
  if (!strides) return std::nullopt;

  kernel.code.pop_back();
  kernel.accesses[store.access] = {result.buffer, result.type, result.offset, strides->second};
  kernel.accesses.push_back({rows.buffer, rows.type, rows.offset, strides->first});
  const auto add = [&](const Instruction& instruction) {
    kernel.code.push_back(instruction);
    return length(kernel.code) - 1;
  };
  const auto number = [&](Dim value) {
    return add({.kind = Kind::Constant, .type = DType::Int64, .value = value});
  };
  const int row =
      add({.kind = Kind::Load, .type = DType::Int64, .access = length(kernel.accesses) - 1});
  store.operands[1] =
      add({Kind::Map, DType::Int64, {row, number(updates.shape[1]), kNone}, ir::Op::Mul});
  store.operands[2] = add({Kind::Map, DType::Int32, {number(0), row, kNone}, ir::Op::LessEqual});
  add(store);
  tidy(kernel);
  return kernel;
}

}  // namespace

void fuse_scatters(Plan& plan) {
  const std::vector<std::vector<int>> users = plan.users();
  std::vector<bool> is_absorbed(plan.steps.size());
  for (Step& step : plan.steps) {
    const Call* call = std::get_if<Call>(&step.work);
    if (call == nullptr || !is_plain_overwrite(*call)) continue;
    const Buffer& updates = plan.buffers[call->inputs[2].buffer];
    const std::vector<int>& own = users[call->inputs[2].buffer];
    if (updates.home != Buffer::Home::Arena || own.size() != 2 ||
        !known_equal(product(updates.shape), product(call->inputs[2].shape)))
      continue;
    const Step& maker = plan.steps[own[0]];
    const Kernel* kernel = std::get_if<Kernel>(&maker.work);
    std::optional<Kernel> fused = kernel ? storing_in_rows(*kernel, *call) : std::nullopt;
    if (!fused) continue;
    std::vector<int> origins;
    std::ranges::set_union(step.origins, maker.origins, std::back_inserter(origins));
    step = {std::move(*fused), std::move(origins)};
    is_absorbed[own[0]] = true;
  }
  plan.erase_steps(is_absorbed);
}

}  // namespace onnxfuse::compiler
