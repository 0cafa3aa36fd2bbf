#include "compiler/epilogue.h"

#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Op;
using Kind = Instruction::Kind;
using Activation = SimpleEpilogue::Activation;

std::pair<Dim, Dim> matrix_shape(const Region& result) {
  return {product(ir::sizes_of(result.shape, 0, length(result.shape) - 1)), result.shape.back()};
}

// Whether an access walks a [rows, columns] kernel with these strides, where they matter.
bool has_strides(const Kernel& kernel, const Access& access, Dim row, Dim column) {
  return (known_equal(kernel.axes[0].extent, 1) || known_equal(access.strides[0], row)) &&
         (known_equal(kernel.axes[1].extent, 1) || known_equal(access.strides[1], column));
}

bool is_dense_matrix(const Kernel& kernel, const Access& access) {
  return has_strides(kernel, access, kernel.axes[1].extent, 1);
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

// Sorts the terms of a sum into `simple`. False if one is of no use to a library.
bool collect_terms(const Kernel& kernel, int value, SimpleEpilogue& simple, bool& has_product) {
  const Instruction& instruction = kernel.code[value];
  const auto [first, second, third] = instruction.operands;
  if (instruction.is(Op::Add)) {
    return collect_terms(kernel, first, simple, has_product) &&
           collect_terms(kernel, second, simple, has_product);
  }
  if (instruction.kind != Kind::Load || first != kNone || second != kNone) return false;
  const Access& access = kernel.accesses[instruction.access];
  if (access.type != simple.result->type) return false;
  if (access.buffer == Access::kAccumulator) return !std::exchange(has_product, true);
  const Access** role = nullptr;
  if (is_dense_matrix(kernel, access)) role = &simple.residual;
  if (has_strides(kernel, access, 0, 1) && simple.bias == nullptr) role = &simple.bias;
  return role != nullptr && std::exchange(*role, &access) == nullptr;
}

// With the value that it is applied to.
std::pair<Activation, int> find_activation(const Kernel& kernel, int value) {
  if (const int x = operand_beside(kernel, value, Op::Max, {0}); x != kNone) {
    // Rounding commutes with the maximum, and the store does it anyway.
    return {Activation::Relu, kernel.code[x].kind == Kind::Narrow ? kernel.code[x].operands[0] : x};
  }
  const Instruction& last = kernel.code[value];
  const int raised =
      last.is(Op::Mul) ? operand_beside(kernel, last.operands[1], Op::Min, {1}) : kNone;
  const int x = operand_beside(kernel, operand_beside(kernel, raised, Op::Max, {0}), Op::MulAdd,
                               {1.0 / 6, 0.5});
  return x != kNone && x == last.operands[0] ? std::pair(Activation::HardSwish, x)
                                             : std::pair(Activation::None, value);
}

// cuDNN has fused engines ready only for what suits its tensor cores.
bool library_takes(const Call& call, const Kernel& epilogue) {
  const auto* conv = std::get_if<ir::Conv>(&call.primitive);
  const Region& result = call.outputs[0];
  const bool has_engines =
      conv == nullptr || (is_half(result.type) && conv->groups == 1 && conv->before.size() <= 2 &&
                          result.shape.back().known_factor() % 8 == 0);
  const std::optional<SimpleEpilogue> simple = as_simple_epilogue(epilogue);
  return has_engines && simple && simple->activation != Activation::HardSwish;
}

}  // namespace

std::optional<SimpleEpilogue> as_simple_epilogue(const Kernel& epilogue) {
  const int store = length(epilogue.code) - 1;
  SimpleEpilogue simple{.result = &epilogue.access_of(store)};
  if (std::ranges::count(epilogue.code, Kind::Store, &Instruction::kind) != 1 ||
      !is_dense_matrix(epilogue, *simple.result)) {
    return std::nullopt;
  }
  const auto [activation, value] = find_activation(epilogue, epilogue.code[store].operands[0]);
  simple.activation = activation;
  bool has_product = false;
  return collect_terms(epilogue, value, simple, has_product) ? std::optional(simple) : std::nullopt;
}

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
    if (!epilogue || !(target.has_own_gemm || library_takes(*call, *epilogue))) continue;

    // The call moves down to where the kernel's other inputs are ready.
    call->epilogue = std::move(epilogue);
    std::vector<int> origins;
    std::ranges::set_union(step.origins, reader.origins, std::back_inserter(origins));
    reader = {std::move(step.work), std::move(origins)};
    is_absorbed[index] = true;
  }
  std::erase_if(plan.steps,
                [&](const Step& step) { return is_absorbed[&step - plan.steps.data()]; });
}

}  // namespace onnxfuse::compiler
