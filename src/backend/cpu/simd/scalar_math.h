// For the steps that go one element at a time, because each depends on the last.
#pragma once

#include <cmath>
#include <type_traits>

#include "core/fail.h"
#include "ir/op.h"

namespace onnxfuse::backend::cpu {

/// Calls `function` with a value of the C++ type of a compute type.
template <typename Function>
auto with_compute_type(DType type, Function function) {
  switch (type) {
    case DType::Float32:
      return function(float{});
    case DType::Float64:
      return function(double{});
    case DType::Int32:
      return function(int32_t{});
    case DType::Int64:
      return function(int64_t{});
    case DType::UInt64:
      return function(uint64_t{});
    default:
      internal_error("not a compute type");
  }
}

/// Add, Mul, Max or Min.
template <ir::Op kOp, typename T>
T combine(T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if constexpr (kOp == ir::Op::Add) return static_cast<T>(Wrapping(a) + Wrapping(b));
  if constexpr (kOp == ir::Op::Mul) return static_cast<T>(Wrapping(a) * Wrapping(b));
  return (kOp == ir::Op::Max ? a > b : a < b) || std::isnan(a) ? a : b;
}

}  // namespace onnxfuse::backend::cpu
