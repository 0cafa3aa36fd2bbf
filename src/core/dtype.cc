#include "core/dtype.h"

#include <array>

#include "core/fail.h"

namespace onnxfuse {
namespace {

struct Traits {
  DType type;
  std::string_view name;
  int bits;
};

constexpr std::array kTraits = std::to_array<Traits>({
    {DType::Float32, "float32", 32},
    {DType::Float16, "float16", 16},
    {DType::BFloat16, "bfloat16", 16},
    {DType::Float64, "float64", 64},
    {DType::Int8, "int8", 8},
    {DType::Int16, "int16", 16},
    {DType::Int32, "int32", 32},
    {DType::Int64, "int64", 64},
    {DType::UInt8, "uint8", 8},
    {DType::UInt16, "uint16", 16},
    {DType::UInt32, "uint32", 32},
    {DType::UInt64, "uint64", 64},
    {DType::Bool, "bool", 8},
    {DType::Float8E4M3FN, "float8_e4m3fn", 8},
    {DType::Float8E4M3FNUZ, "float8_e4m3fnuz", 8},
    {DType::Float8E5M2, "float8_e5m2", 8},
    {DType::Float8E5M2FNUZ, "float8_e5m2fnuz", 8},
    {DType::Float8E8M0, "float8_e8m0fnu", 8},
    {DType::Float4E2M1, "float4_e2m1fn", 4},
    {DType::Int4, "int4", 4},
    {DType::UInt4, "uint4", 4},
    {DType::Int2, "int2", 2},
    {DType::UInt2, "uint2", 2},
    {DType::Float6E2M3, "float6_e2m3fn", 6},
    {DType::Float6E3M2, "float6_e3m2fn", 6},
});

constexpr auto kTypes = [] {
  std::array<DType, kTraits.size()> types{};
  for (size_t i = 0; i < types.size(); ++i) types[i] = kTraits[i].type;
  return types;
}();

constexpr auto kByCode = [] {
  std::array<const Traits*, 32> by_code{};
  for (const Traits& traits : kTraits) by_code[static_cast<size_t>(traits.type)] = &traits;
  return by_code;
}();

const Traits& traits_of(DType type) {
  const auto code = static_cast<int>(type);
  if (!dtype_from_code(code)) fail<InputError>("{} is not an element type", code);
  return *kByCode[code];
}

}  // namespace

std::span<const DType> all_dtypes() { return kTypes; }
std::string_view name_of(DType type) { return traits_of(type).name; }
int bits_of(DType type) { return traits_of(type).bits; }
size_t size_of(DType type) { return (bits_of(type) + 7) / 8; }

DType compute_type(DType type) {
  if (type == DType::Float64 || type == DType::UInt64) return type;
  if (is_float(type)) return DType::Float32;
  return type == DType::Int64 || type == DType::UInt32 ? DType::Int64 : DType::Int32;
}

std::optional<DType> dtype_from_code(int64_t code) {
  if (code < 0 || code >= std::ssize(kByCode) || kByCode[code] == nullptr) return std::nullopt;
  return static_cast<DType>(code);
}

std::optional<DType> dtype_from_name(std::string_view name) {
  for (const Traits& traits : kTraits) {
    if (traits.name == name) return traits.type;
  }
  return std::nullopt;
}

std::vector<DType> TypeSet::members() const {
  std::vector<DType> types;
  for (const DType type : kTypes) {
    if (has(type)) types.push_back(type);
  }
  return types;
}

}  // namespace onnxfuse
