#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace onnxfuse {

/// A 128-bit hash, wide enough to stand for what it was made from.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  static Digest of(std::string_view bytes);
  std::string hex() const;
  auto operator<=>(const Digest&) const = default;
};

}  // namespace onnxfuse

template <>
struct std::hash<onnxfuse::Digest> {
  size_t operator()(const onnxfuse::Digest& digest) const { return digest.low; }
};
