#include "ir/op.h"

#include <array>

namespace onnxfuse::ir {

const OpTraits& traits(Op op) {
  static constexpr std::array kTraits = {
#define ONNXFUSE_DESCRIBE(name, operands, cost) OpTraits{#name, operands, cost},
      ONNXFUSE_SCALAR_OPS(ONNXFUSE_DESCRIBE)
#undef ONNXFUSE_DESCRIBE
  };
  return kTraits[static_cast<size_t>(op)];
}

Op combiner(Reducer reducer) {
  switch (reducer) {
    case Reducer::Sum:
      return Op::Add;
    case Reducer::Product:
      return Op::Mul;
    case Reducer::Max:
    case Reducer::ArgMax:
    case Reducer::LastArgMax:
      return Op::Max;
    default:
      return Op::Min;
  }
}

std::string_view name_of(Reducer reducer) {
  static constexpr std::array kNames = {"Sum",    "Product", "Max",        "Min",
                                        "ArgMax", "ArgMin",  "LastArgMax", "LastArgMin"};
  return kNames[static_cast<size_t>(reducer)];
}

}  // namespace onnxfuse::ir
