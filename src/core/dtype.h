#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "onnxfuse/dtype.h"

namespace onnxfuse {

class TypeSet {
 public:
  constexpr TypeSet() = default;
  constexpr TypeSet(DType type) : bits_(uint32_t{1} << static_cast<int>(type)) {}

  constexpr bool has(DType type) const { return (bits_ & TypeSet(type).bits_) != 0; }
  constexpr TypeSet operator|(TypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

  std::vector<DType> members() const;

 private:
  uint32_t bits_ = 0;
};

constexpr TypeSet operator|(DType a, DType b) { return TypeSet(a) | b; }

inline constexpr TypeSet kHalves = DType::Float16 | DType::BFloat16;
inline constexpr TypeSet kFloats = kHalves | DType::Float32 | DType::Float64;
inline constexpr TypeSet kSigned = DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64;
inline constexpr TypeSet kUnsigned = DType::UInt8 | DType::UInt16 | DType::UInt32 | DType::UInt64;
inline constexpr TypeSet kIntegers = kSigned | kUnsigned;
inline constexpr TypeSet kBytes = DType::Int8 | DType::UInt8;
inline constexpr TypeSet kNumbers = kFloats | kIntegers;

/// The types that kernels compute on.
inline constexpr TypeSet kComputable = kNumbers | DType::Bool;

/// Types that kernels move as bytes, and that lowerings encode and decode.
inline constexpr TypeSet kTinyFloats =
    DType::Float8E4M3FN | DType::Float8E4M3FNUZ | DType::Float8E5M2 | DType::Float8E5M2FNUZ |
    DType::Float8E8M0 | DType::Float6E2M3 | DType::Float6E3M2 | DType::Float4E2M1;
/// Those that tensor cores multiply.
inline constexpr TypeSet kTensorFloat8s = DType::Float8E4M3FN | DType::Float8E5M2;
inline constexpr TypeSet kTinyIntegers = DType::Int4 | DType::UInt4 | DType::Int2 | DType::UInt2;
inline constexpr TypeSet kEncoded = kTinyFloats | kTinyIntegers;

inline constexpr TypeSet kAllTypes = kComputable | kEncoded;

constexpr bool is_float(DType type) { return kFloats.has(type); }
constexpr bool is_half(DType type) { return kHalves.has(type); }

/// The bits that one element takes in an ONNX file.
int bits_of(DType type);

/// The type in which kernels hold values of `type`: float32, float64, int32, int64 or uint64.
DType compute_type(DType type);

/// The type that ONNX numbers `code`, if onnxfuse has it.
std::optional<DType> dtype_from_code(int64_t code);
std::optional<DType> dtype_from_name(std::string_view name);

}  // namespace onnxfuse
