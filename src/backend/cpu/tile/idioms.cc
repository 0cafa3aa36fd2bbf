#include "backend/cpu/tile/idioms.h"

#include "core/dtype.h"
#include "core/element.h"

namespace onnxfuse::backend::cpu {

using compiler::Instruction;
using compiler::Kernel;
using compiler::kNone;

namespace {

// A cast to a float keeps the order of numbers, and a tile's sum of bytes is exact in an int32.
bool commutes_with(const Kernel& kernel, const Instruction& cast, ir::Reducer reducer) {
  if (!cast.is(ir::Op::Cast) || !is_float(cast.type)) return false;
  const int from = cast.operands[0];
  const bool is_byte = kernel.code[from].kind == Instruction::Kind::Load &&
                       size_of(kernel.access_of(from).type) == 1 &&
                       !is_float(kernel.code[from].type);
  return reducer == ir::Reducer::Max || reducer == ir::Reducer::Min ||
         (reducer == ir::Reducer::Sum && is_byte);
}

}  // namespace

ReductionSource source_of(const Kernel& kernel, int reduction) {
  const int operand = kernel.code[reduction].operands[0];
  const Instruction& source = kernel.code[operand];
  if (commutes_with(kernel, source, kernel.code[reduction].reducer))
    return {source.operands[0], false};
  const bool squares = kernel.code[reduction].reducer == ir::Reducer::Sum &&
                       is_float(source.type) && source.is(ir::Op::Mul) &&
                       source.operands[0] == source.operands[1];
  return {squares ? source.operands[0] : operand, squares};
}

bool is_never_positive(const Kernel& kernel, int value) {
  const Instruction& outer = kernel.code[value];
  if (outer.is(ir::Op::Neg)) return kernel.code[outer.operands[0]].is(ir::Op::Abs);
  if (!outer.is(ir::Op::Sub)) return false;
  const auto [element, highest, none] = outer.operands;
  const Instruction& reduction = kernel.code[highest];
  return reduction.kind == Instruction::Kind::Reduce && reduction.reducer == ir::Reducer::Max &&
         reduction.operands[0] == element;
}

int saturated_source(const Kernel& kernel, int value, DType type) {
  if (is_float(type) || type == DType::Bool || size_of(type) > 2) return kNone;
  const int raised =
      operand_beside(kernel, value, ir::Op::Min, {static_cast<double>(highest_integer(type))});
  const int whole =
      operand_beside(kernel, raised, ir::Op::Max, {static_cast<double>(lowest_integer(type))});
  if (whole == kNone || !kernel.code[whole].is(ir::Op::Cast)) return kNone;
  const int source = kernel.code[whole].operands[0];
  return kernel.code[source].type == DType::Float32 ? source : kNone;
}

}  // namespace onnxfuse::backend::cpu
