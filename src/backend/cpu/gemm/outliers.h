// Without VNNI, x86 multiplies bytes into sums of 16 bits, which large weights would overflow. Few
// weights are that large. So a panel lists those *outliers* after its words, and a part of each is
// taken out and multiplied apart.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/util.h"

namespace onnxfuse::backend::cpu {

/// The part is 2 to this power, with the weight's sign. One weight may be listed several times.
inline constexpr int kOutlierShift = 6;

/// The most words of a column whose products share a 16-bit sum.
inline constexpr int kLongestRun = 4;

/// A view of the lists of a panel, whose `depth` is in words and a multiple of the longest run.
class Outliers {
 public:
  /// The words that each column needs for them, beyond its own.
  static int64_t extra_depth(int64_t depth) { return depth / 8 + 2; }

  Outliers(const std::byte* panel, int64_t depth, int64_t columns)
      : words_(reinterpret_cast<const int8_t*>(panel)),
        depth_(depth),
        columns_(columns),
        header_(reinterpret_cast<uint16_t*>(const_cast<std::byte*>(panel) + 4 * depth * columns)) {}

  /// Writes the lists, for the longest run whose outliers they have room for.
  void find();

  /// How many words may share a sum once the outliers are out. It is 0 if even one might overflow.
  int run() const { return header_[0]; }

  int64_t columns() const { return columns_; }
  int64_t count() const { return bounds()[2 * columns_]; }

  /// Where a column's outliers lie along the depth, in bytes. Their signed sum over any row fits in
  /// 16 bits.
  std::span<const uint16_t> positive(int64_t column) const { return list(2 * column); }
  std::span<const uint16_t> negative(int64_t column) const { return list(2 * column + 1); }

  /// Copies the words, with their outliers still in.
  void copy_words(std::byte* to) const;

  /// From such a copy.
  void take_out(std::byte* words, int64_t column, uint16_t place, int sign) const {
    auto& weight =
        reinterpret_cast<int8_t&>(words[(place / 4 * columns_ + column) * 4 + place % 4]);
    weight = static_cast<int8_t>(weight - sign * (1 << kOutlierShift));
  }

 private:
  uint16_t* bounds() const { return header_ + 1; }
  uint16_t* places() const { return bounds() + 2 * columns_ + 1; }
  std::span<const uint16_t> list(int64_t i) const {
    return {places() + bounds()[i], places() + bounds()[i + 1]};
  }

  template <int kRun>
  bool find_for();

  const int8_t* words_;
  int64_t depth_;
  int64_t columns_;
  uint16_t* header_;
};

}  // namespace onnxfuse::backend::cpu
