#include "compiler/plan/implementation.h"

namespace onnxfuse::compiler {

std::optional<Implementation::Kind> kind_of(const ir::Primitive& primitive) {
  if (std::holds_alternative<ir::MatMul>(primitive)) return Implementation::Kind::Product;
  if (std::holds_alternative<ir::GroupedMatMul>(primitive))
    return Implementation::Kind::GroupedProduct;
  if (std::holds_alternative<ir::Conv>(primitive)) return Implementation::Kind::Convolution;
  if (std::holds_alternative<ir::Attention>(primitive)) return Implementation::Kind::Attention;
  return std::nullopt;
}

std::string_view name_of(Implementation::Kind kind) {
  static constexpr std::array kNames = {"matmul", "grouped matmul", "convolution", "attention"};
  return kNames[static_cast<size_t>(kind)];
}

std::string_view implementation_of(const ir::Primitive& primitive) {
  std::string_view name;
  const auto read = [&](const auto& each) {
    if constexpr (requires { each.implementation; }) name = each.implementation;
  };
  std::visit(read, primitive);
  return name;
}

ir::Primitive with_implementation(ir::Primitive primitive, std::string_view name) {
  const auto write = [&](auto& each) {
    if constexpr (requires { each.implementation; }) each.implementation = name;
  };
  std::visit(write, primitive);
  return primitive;
}

}  // namespace onnxfuse::compiler
