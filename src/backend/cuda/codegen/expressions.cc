#include "backend/cuda/codegen/expressions.h"

#include <cmath>

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {

std::string_view device_type(DType type) {
  constexpr auto kNames = std::to_array<std::pair<DType, std::string_view>>({
      {DType::Float16, "f16"},
      {DType::BFloat16, "bf16"},
      {DType::Float32, "f32"},
      {DType::Float64, "f64"},
      {DType::Int8, "i8"},
      {DType::Int16, "i16"},
      {DType::Int32, "i32"},
      {DType::Int64, "i64"},
      {DType::UInt16, "u16"},
      {DType::UInt32, "u32"},
      {DType::UInt64, "u64"},
      {DType::Bool, "boolean"},
  });
  const auto* found = std::ranges::find(kNames, type, &std::pair<DType, std::string_view>::first);
  return found != kNames.end() ? found->second : "u8";
}

std::string text_of(Term term) {
  return fmt::format("{}{}", term.is_parameter ? "p" : "", term.value);
}

std::string literal(DType type, int64_t scalar) {
  if (!is_float(type)) {
    if (scalar == INT64_MIN) return fmt::format("{}(1ULL << 63)", device_type(type));
    return fmt::format("{}({})", device_type(type), scalar);
  }
  const double value = ir::real_from_bits(scalar);
  // The shortest digits that read back exactly.
  if (std::isfinite(value)) return fmt::format("{}({:#})", device_type(type), value);
  return fmt::format("{}(bitcast<f64>({:#x}ULL))", device_type(type),
                     static_cast<uint64_t>(scalar));
}

std::string declaration(const Variant::Parameter& parameter, int position) {
  const auto type = [&]() -> std::string {
    switch (parameter.role) {
      case Variant::Role::Source:
        return fmt::format("const {}*", device_type(parameter.type));
      case Variant::Role::Destination:
        return fmt::format("{}*", device_type(parameter.type));
      case Variant::Role::Partials:
        return "void*";
      case Variant::Role::Control:
        return "Control*";
      case Variant::Role::Size:
        return "Index";
      case Variant::Role::Stride:
        return "Offset";
      case Variant::Role::Divisor:
        return "Extent";
      default:
        return std::string(device_type(parameter.type));
    }
  };
  return fmt::format("{} p{}", type(), position);
}

std::string offset_along(const Addressing& addressing, const std::string& first,
                         const std::string& within) {
  const bool is_moved = !within.empty();
  std::string rest =
      is_moved && !addressing.is_linear ? fmt::format("({} + {})", first, within) : first;
  std::string sum;
  const auto add = [&](const std::string& count, Term stride) {
    if (stride.is(0)) return;
    sum += fmt::format(" + {}{}", count, stride.is(1) ? "" : " * " + text_of(stride));
  };
  for (const Addressing::Digit& digit : addressing.digits) {
    const bool is_outermost = &digit == &addressing.digits.back();
    add(fmt::format("Offset({}{})", rest, is_outermost ? "" : " % " + text_of(digit.extent)),
        digit.stride);
    rest += " / " + text_of(digit.extent);
  }
  if (is_moved && addressing.is_linear) add(within, addressing.digits[0].stride);
  return sum;
}

std::string as_operand_of(const Kernel& kernel, int index, int operand, const std::string& text) {
  using Kind = Instruction::Kind;
  const auto is_extreme = [](const Instruction& x) {
    return x.is(ir::Op::Max) || x.is(ir::Op::Min) ||
           (x.kind == Kind::Reduce &&
            (x.reducer == ir::Reducer::Max || x.reducer == ir::Reducer::Min));
  };
  const Instruction& x = kernel.code[operand];
  const bool may_be_negation = (x.kind == Kind::Map || x.kind == Kind::Narrow) && !is_extreme(x) &&
                               !is_float(x.type) && !is_float(kernel.code[x.operands[0]].type);
  return is_extreme(kernel.code[index]) && may_be_negation ? fmt::format("settled({})", text)
                                                           : text;
}

std::string operation(const Kernel& kernel, int index, std::vector<std::string> operands) {
  using ir::Op;
  const Instruction& instruction = kernel.code[index];
  for (int i = 0; i < length(operands) && !is_check(instruction.op); ++i)
    operands[i] = as_operand_of(kernel, index, instruction.operands[i], operands[i]);
  if (instruction.kind == Instruction::Kind::Narrow)
    return fmt::format("as_stored<{}>({})", device_type(instruction.stored), operands[0]);
  std::string function(traits(instruction.op).name);
  if (instruction.op == Op::Cast) function += fmt::format("<{}>", device_type(instruction.type));
  if (instruction.op == Op::Bitcast)
    function = fmt::format("bitcast<{}>", device_type(instruction.type));
  if (instruction.is_approximate &&
      contains(std::array{Op::Exp, Op::Div, Op::Sigmoid, Op::Softplus, Op::Erf}, instruction.op)) {
    function = "approximate::" + function;
  }
  return fmt::format("{}({})", function, join(operands, ", "));
}

std::string partial_type(const Instruction& reduction, DType element) {
  if (!is_arg(reduction.reducer)) {
    return fmt::format("{}Of<{}>", name_of(reduction.reducer), device_type(element));
  }
  return fmt::format("Extreme<{}, Index, {}, {}>", device_type(element),
                     combiner(reduction.reducer) == ir::Op::Max, prefers_last(reduction.reducer));
}

}  // namespace onnxfuse::backend::cuda
