// The scalar operations and the reductions: all the arithmetic that a back end has to know.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/dtype.h"

namespace onnxfuse::ir {

// Each row: the operation, its number of operands, and its rough cost in additions.
#define ONNXFUSE_SCALAR_OPS(X)                                                                    \
  /* On any number. */                                                                            \
  X(Neg, 1, 1)                                                                                    \
  X(Abs, 1, 1)                                                                                    \
  X(Add, 2, 1)                                                                                    \
  X(Sub, 2, 1)                                                                                    \
  X(Mul, 2, 1)                                                                                    \
  X(Div, 2, 6)  /* Integers truncate, and give 0 for a divisor of 0. */                           \
  X(Rem, 2, 16) /* With the sign of the dividend. Integers give 0 for a divisor of 0. */          \
  X(Pow, 2, 40)                                                                                   \
  X(Max, 2, 1) /* NaN if either operand is. */                                                    \
  X(Min, 2, 1)                                                                                    \
  /* On floats. */                                                                                \
  X(MulAdd, 3, 1) /* May round once. */                                                           \
  X(Floor, 1, 1)                                                                                  \
  X(Ceil, 1, 1)                                                                                   \
  X(Round, 1, 1)                                                                                  \
  X(Sqrt, 1, 6)                                                                                   \
  X(Exp, 1, 12)                                                                                   \
  X(Expm1, 1, 20)                                                                                 \
  X(Log, 1, 20)                                                                                   \
  X(Sin, 1, 20)                                                                                   \
  X(Cos, 1, 20)                                                                                   \
  X(Tan, 1, 40)                                                                                   \
  X(Asin, 1, 30)                                                                                  \
  X(Acos, 1, 30)                                                                                  \
  X(Atan, 1, 30)                                                                                  \
  X(Sinh, 1, 30)                                                                                  \
  X(Cosh, 1, 30)                                                                                  \
  X(Tanh, 1, 20)                                                                                  \
  X(Asinh, 1, 40)                                                                                 \
  X(Acosh, 1, 40)                                                                                 \
  X(Atanh, 1, 40)                                                                                 \
  X(Erf, 1, 24)                                                                                   \
  X(Sigmoid, 1, 18)                                                                               \
  X(Softplus, 1, 32)                                                                              \
  /* On integers; the first three on bools too. Shifts are of values that are not negative, and   \
   * past the width give 0. */                                                                    \
  X(And, 2, 1)                                                                                    \
  X(Or, 2, 1)                                                                                     \
  X(Xor, 2, 1)                                                                                    \
  X(ShiftLeft, 2, 1)                                                                              \
  X(ShiftRight, 2, 1)                                                                             \
  /* These give bools. */                                                                         \
  X(Equal, 2, 1)                                                                                  \
  X(Less, 2, 1)                                                                                   \
  X(LessEqual, 2, 1)                                                                              \
  X(Select, 3, 1)                                                                                 \
  X(Cast, 1, 1)                                                                                   \
  X(Promote, 1, 0) /* Between float32 and a half type, without forcing the half to be rounded. */ \
  X(Bitcast, 1, 0)                                                                                \
  /* These take an int64 and an extent, and fault unless it is in range. */                       \
  X(CheckIndex, 2, 3)    /* Counts negatives from the end. */                                     \
  X(CheckPosition, 2, 3) /* Refuses them. */

enum class Op : uint8_t {
#define ONNXFUSE_ENUMERATE(name, operands, cost) name,
  ONNXFUSE_SCALAR_OPS(ONNXFUSE_ENUMERATE)
#undef ONNXFUSE_ENUMERATE
};

struct OpTraits {
  std::string_view name;
  int operands;
  int cost;
};

const OpTraits& traits(Op op);

constexpr bool is_comparison(Op op) {
  return op == Op::Equal || op == Op::Less || op == Op::LessEqual;
}

constexpr bool is_check(Op op) { return op == Op::CheckIndex || op == Op::CheckPosition; }

/// The arg-reductions skip NaNs, except that one at index 0 wins.
enum class Reducer : uint8_t { Sum, Product, Max, Min, ArgMax, ArgMin, LastArgMax, LastArgMin };

constexpr bool is_arg(Reducer reducer) { return reducer >= Reducer::ArgMax; }
constexpr bool prefers_last(Reducer reducer) { return reducer >= Reducer::LastArgMax; }

/// The operation that merges two partial results; for arg-reductions, that of their values.
Op combiner(Reducer reducer);

std::string_view name_of(Reducer reducer);

}  // namespace onnxfuse::ir
