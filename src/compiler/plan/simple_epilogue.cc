#include "compiler/plan/simple_epilogue.h"

#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

using ir::Op;
using Kind = Instruction::Kind;
using Activation = SimpleEpilogue::Activation;

// Whether an access walks a [rows, columns] kernel with these strides, where they matter.
bool has_strides(const Kernel& kernel, const Access& access, Dim row, Dim column) {
  return (known_equal(kernel.axes[0].extent, 1) || known_equal(access.strides[0], row)) &&
         (known_equal(kernel.axes[1].extent, 1) || known_equal(access.strides[1], column));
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

}  // namespace

bool is_dense_matrix(const Kernel& kernel, const Access& access) {
  return has_strides(kernel, access, kernel.axes[1].extent, 1);
}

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

}  // namespace onnxfuse::compiler
