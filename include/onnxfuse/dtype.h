#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

#include "onnxfuse/export.h"

namespace onnxfuse {

/// An element type, numbered as in ONNX. Types narrower than a byte take a whole byte each.
enum class DType : uint8_t {
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
  Float6E2M3 = 27,
  Float6E3M2 = 28,
};

ONNXFUSE_API std::span<const DType> all_dtypes();

/// The name that NumPy or ml_dtypes gives the type, such as "float32".
ONNXFUSE_API std::string_view name_of(DType type);

/// Bytes per element.
ONNXFUSE_API size_t size_of(DType type);

/// The element type that matches an arithmetic C++ type.
template <typename T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType dtype_of() {
  constexpr bool kSigned = std::is_signed_v<T>;
  if (std::is_same_v<T, bool>) return DType::Bool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
  if (sizeof(T) == 1) return kSigned ? DType::Int8 : DType::UInt8;
  if (sizeof(T) == 2) return kSigned ? DType::Int16 : DType::UInt16;
  if (sizeof(T) == 4) return kSigned ? DType::Int32 : DType::UInt32;
  return kSigned ? DType::Int64 : DType::UInt64;
}

}  // namespace onnxfuse
