#include "backend/cuda/codegen/parameter_list.h"

#include <fmt/format.h>

#include "backend/cuda/codegen/expressions.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr std::string_view kDivisorType = "Divisor";

}  // namespace

// Static sizes stay apart, so that the text does not depend on which happen to be equal.
std::string ParameterList::add(Parameter parameter) {
  const auto* dim = std::get_if<ir::Dim>(&parameter.source);
  const auto same = std::ranges::find_if(parameters_, [&](const Parameter& other) {
    return dim != nullptr && !dim->is_static() && other.type == parameter.type &&
           known_equal(*dim, std::get<ir::Dim>(other.source));
  });
  const auto position = same - parameters_.begin();
  if (same == parameters_.end()) parameters_.push_back(std::move(parameter));
  return fmt::format("p{}", position);
}

std::string ParameterList::pointer(const Access& access, bool is_written) {
  return add({fmt::format("{}{}*", is_written ? "" : "const ", device_type(access.type)), &access});
}

std::string ParameterList::size(ir::Dim size) { return add({"i64", size}); }

std::string ParameterList::divisor(ir::Dim size) { return add({std::string(kDivisorType), size}); }

std::string ParameterList::constant(const Instruction& instruction) {
  if (instruction.value.is_static()) return literal(instruction.type, *instruction.value.known());
  const std::string bits = size(instruction.value);
  return is_float(instruction.type) ? fmt::format("bitcast<f64>({})", bits) : bits;
}

std::string ParameterList::declarations() const {
  std::string text;
  for (int i = 0; i < length(parameters_); ++i)
    text += fmt::format(", {} p{}", parameters_[i].type, i);
  return text;
}

std::string ParameterList::names() const {
  std::string text;
  for (int i = 0; i < length(parameters_); ++i) text += fmt::format(", p{}", i);
  return text;
}

std::string ParameterList::members() const {
  std::string text;
  for (int i = 0; i < length(parameters_); ++i)
    text += fmt::format("{} p{};\n", parameters_[i].type, i);
  return text;
}

void ParameterList::add_arguments(Arguments& arguments, const Binder& binder) const {
  for (const auto& [type, source] : parameters_) {
    if (const auto* access = std::get_if<const Access*>(&source)) {
      arguments.add(binder.place(**access));
    } else {
      const int64_t size = binder.sizes()(std::get<ir::Dim>(source));
      type == kDivisorType ? arguments.add(divisor_of(size)) : arguments.add(size);
    }
  }
}

}  // namespace onnxfuse::backend::cuda
