#include "compiler/plan/print.h"

#include "core/fail.h"
#include "core/util.h"
#include "ir/print.h"

namespace onnxfuse::compiler {
namespace {

using Kind = Instruction::Kind;

std::string print_buffer(const Buffer& buffer) {
  using Home = Buffer::Home;
  const std::string home = buffer.home == Home::Input    ? fmt::format("input {}", buffer.index)
                           : buffer.home == Home::Output ? fmt::format("output {}", buffer.index)
                           : buffer.home == Home::Weight ? "weight"
                                                         : "arena";
  return fmt::format("{} : {}{}", home, name_of(buffer.type), ir::formula(buffer.shape));
}

std::string print_region(const Region& region) {
  std::string text = fmt::format("b{}{}", region.buffer, ir::formula(region.shape));
  if (!region.is_dense()) text += " by " + ir::formula(region.strides);
  return known_equal(region.offset, 0) ? text : text + " from " + region.offset.formula();
}

// As in "b2[64*i0 + i1]".
std::string print_access(const Access& access) {
  std::vector<std::string> terms;
  if (!known_equal(access.offset, 0)) terms.push_back(access.offset.formula());
  for (int axis = 0; axis < length(access.strides); ++axis) {
    const Dim stride = access.strides[axis];
    if (known_equal(stride, 0)) continue;
    terms.push_back(
        fmt::format("{}i{}", known_equal(stride, 1) ? "" : stride.formula_as_factor() + "*", axis));
  }
  const std::string buffer = access.buffer == Access::kNoBuffer ? ""
                             : access.buffer == Access::kAccumulator
                                 ? "product"
                                 : fmt::format("b{}", access.buffer);
  return fmt::format("{}[{}]", buffer, terms.empty() ? "0" : join(terms, " + "));
}

std::string print_instruction(const Kernel& kernel, int index) {
  const Instruction& instruction = kernel.code[index];
  const auto name = [](int value) { return fmt::format("v{}", value); };
  const auto [first, second, third] = instruction.operands;
  std::string text;
  switch (instruction.kind) {
    case Kind::Constant:
      text = ir::print_scalar(instruction.type, instruction.value);
      break;
    case Kind::Index:
      text = "index " + print_access(kernel.access_of(index));
      break;
    case Kind::Load:
      text = "load " + print_access(kernel.access_of(index));
      if (first != kNone) text += " moved by " + name(first);
      if (second != kNone) text += " if " + name(second);
      break;
    case Kind::Store:
      text = fmt::format("store {}, {}", print_access(kernel.access_of(index)), name(first));
      if (instruction.stores_extreme())
        text += fmt::format(" as its {}", name_of(instruction.reducer));
      return second == kNone ? text
                             : fmt::format("{} moved by {} if {}", text, name(second), name(third));
    case Kind::Map:
      text = fmt::format("{} {}", traits(instruction.op).name, name(first));
      for (const int operand : {second, third})
        text += operand == kNone ? "" : ", " + name(operand);
      break;
    case Kind::Narrow:
      text = fmt::format("narrow {} to {}", name(first), name_of(instruction.stored));
      break;
    case Kind::Reduce:
      text = fmt::format("reduce {} {}", name_of(instruction.reducer), name(first));
  }
  return fmt::format("{} = {} : {}", name(index), text, name_of(instruction.type));
}

std::string print_axes(const Kernel& kernel) {
  if (kernel.axes.empty()) return "one position";
  return join(integers(0, length(kernel.axes)), ", ", [&](int axis) {
    const auto [extent, is_reduced] = kernel.axes[axis];
    return fmt::format("{}i{} < {}", is_reduced ? "reduced " : "", axis, extent.formula());
  });
}

std::string print_code(const Kernel& kernel) {
  return join(integers(0, length(kernel.code)), "",
              [&](int index) { return "  " + print_instruction(kernel, index) + "\n"; });
}

std::string print_call(const Call& call, const std::string& comment) {
  std::string text = call.producer ? print_call(*call.producer, "") + "and with it " : "";
  const std::string head = ir::print_operation(call.primitive, call.outputs[0].type,
                                               join(call.inputs, ", ", print_region));
  const std::string tail = call.epilogue ? ", then over " + print_axes(*call.epilogue)
                                         : " into " + join(call.outputs, ", ", print_region);
  text += ir::commented(head + tail, comment);
  if (call.epilogue) text += print_code(*call.epilogue);
  for (const auto& [role, program] : call.programs)
    text += fmt::format(" {} over {}\n{}", name_of(role), print_axes(program), print_code(program));
  return text;
}

}  // namespace

std::string print(const Plan& plan, const std::function<std::string(const Step&)>& describe) {
  std::string text;
  for (int index = 0; index < length(plan.buffers); ++index)
    text += fmt::format("b{} = {}\n", index, print_buffer(plan.buffers[index]));
  for (const Step& step : plan.steps) {
    if (const auto* kernel = std::get_if<Kernel>(&step.work)) {
      text +=
          ir::commented("kernel over " + print_axes(*kernel), describe(step)) + print_code(*kernel);
      continue;
    }
    text += print_call(std::get<Call>(step.work), describe(step));
  }
  return text;
}

}  // namespace onnxfuse::compiler
