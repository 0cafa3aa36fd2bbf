#include "core/element.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace onnxfuse {
namespace {

// Before version 13, GCC's C++ has only Arm's own name for it there.
#ifdef __aarch64__
using NativeHalf = __fp16;
#else
using NativeHalf = _Float16;
#endif

template <typename T>
T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void store(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

// Rounds once, straight from double: going through float32 would round twice.
uint16_t to_bfloat16(double value) {
  constexpr int kPrecision = 8;
  constexpr int kLowestUnit = -133;
  if (std::isnan(value)) return 0x7FC0;
  if (std::isfinite(value) && value != 0) {
    const int unit = std::max(std::ilogb(value) + 1 - kPrecision, kLowestUnit);
    value = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  }
  return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16;
}

}  // namespace

double load_real(DType type, const void* address) {
  switch (type) {
    case DType::Float16:
      return static_cast<double>(load<NativeHalf>(address));
    case DType::BFloat16:
      return std::bit_cast<float>(uint32_t{load<uint16_t>(address)} << 16);
    case DType::Float32:
      return load<float>(address);
    default:
      return load<double>(address);
  }
}

void store_real(DType type, void* address, double value) {
  switch (type) {
    case DType::Float16:
      return store(address, static_cast<NativeHalf>(value));
    case DType::BFloat16:
      return store(address, to_bfloat16(value));
    case DType::Float32:
      return store(address, static_cast<float>(value));
    default:
      return store(address, value);
  }
}

double round_real(DType type, double value) {
  double cell = 0;
  store_real(type, &cell, value);
  return load_real(type, &cell);
}

static_assert(std::endian::native == std::endian::little, "integers are cut to their low bytes");

int64_t load_integer(DType type, const void* address) {
  int64_t value = 0;
  std::memcpy(&value, address, size_of(type));
  return wrap_integer(type, value);
}

void store_integer(DType type, void* address, int64_t value) {
  std::memcpy(address, &value, size_of(type));
}

int64_t wrap_integer(DType type, int64_t value) {
  if (type == DType::Bool) return value != 0 ? 1 : 0;
  const int spare = 64 - 8 * static_cast<int>(size_of(type));
  const uint64_t shifted = static_cast<uint64_t>(value) << spare;
  return kSigned.has(type) ? static_cast<int64_t>(shifted) >> spare
                           : static_cast<int64_t>(shifted >> spare);
}

int64_t lowest_integer(DType type) { return kSigned.has(type) ? -highest_integer(type) - 1 : 0; }

int64_t highest_integer(DType type) {
  if (!kSigned.has(type)) return wrap_integer(type, -1);
  return std::numeric_limits<int64_t>::max() >> (64 - bits_of(type));
}

int64_t real_to_integer(DType type, double value) {
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(lowest_integer(type))) return lowest_integer(type);
  const auto highest = static_cast<uint64_t>(highest_integer(type));
  if (value >= static_cast<double>(highest)) return highest_integer(type);
  return value < 0 ? static_cast<int64_t>(value)
                   : static_cast<int64_t>(static_cast<uint64_t>(value));
}

}  // namespace onnxfuse
