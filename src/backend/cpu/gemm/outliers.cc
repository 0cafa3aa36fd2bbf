#include "backend/cpu/gemm/outliers.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <optional>
#include <vector>

#include "backend/cpu/simd/routines.h"

namespace onnxfuse::backend::cpu {
namespace {

// Times bytes of up to 255, weights of one sign that add up to this stay within 16 bits.
constexpr int kMostMagnitude = 128;

// Each column has two sums and two lists, and a panel is at most four vectors wide.
constexpr int64_t kMostSums = 2 * kVectorBytes;

// A 16-bit sum takes the same pair of weights from each word of a run.
struct SharedSum {
  uint16_t first_word;
  uint16_t pair;
};

// Those that could overflow, unless there are more than `most`.
template <int kRun>
std::optional<std::vector<SharedSum>> find_overflows(const int8_t* words, int64_t depth,
                                                     int64_t pairs, int64_t most) {
  std::vector<SharedSum> found(most + pairs);
  int64_t count = 0;
  for (int64_t word = 0; word < depth; word += kRun, words += 2 * pairs * kRun) {
    // Of the positive weights and the negative ones, the larger sum is half of this.
    std::array<int16_t, kMostSums> extents;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      int16_t total = 0;
      int16_t magnitude = 0;
#pragma GCC unroll 4
      for (int64_t i = 0; i < kRun; ++i) {
        int16_t both;
        std::memcpy(&both, words + 2 * (i * pairs + pair), sizeof both);
        const auto low = static_cast<int16_t>(static_cast<int16_t>(both * 256) >> 8);
        const auto high = static_cast<int16_t>(both >> 8);
        total = static_cast<int16_t>(total + low + high);
        magnitude = static_cast<int16_t>(magnitude + std::abs(low) + std::abs(high));
      }
      extents[pair] = static_cast<int16_t>(magnitude + std::abs(total));
    }
    // Without a branch, for which they are cannot be foreseen.
    for (int64_t pair = 0; pair < pairs; ++pair) {
      found[count] = {static_cast<uint16_t>(word), static_cast<uint16_t>(pair)};
      count += extents[pair] > 2 * kMostMagnitude ? 1 : 0;
    }
    if (count > most) return std::nullopt;
  }
  found.resize(count);
  return found;
}

// The sign with which a sum of these could overflow, or else 0.
template <size_t kCount>
int overflow_of(const std::array<int, kCount>& weights) {
  int above = 0;
  int below = 0;
  for (const int weight : weights) {
    above += std::max(weight, 0);
    below -= std::min(weight, 0);
  }
  return std::max(above, below) <= kMostMagnitude ? 0 : above > below ? 1 : -1;
}

}  // namespace

template <int kRun>
bool Outliers::find_for() {
  const int64_t pairs = 2 * columns_;
  const bool has_short_places = 4 * depth_ <= std::numeric_limits<uint16_t>::max();
  int64_t room = has_short_places ? (extra_depth(depth_) - 1) * pairs - 2 : 0;
  const auto overflows = find_overflows<kRun>(words_, depth_, pairs, room);
  if (!overflows) return false;

  std::array<std::array<uint16_t, kMostMagnitude>, kMostSums> lists;
  std::array<int, kMostSums> lengths{};
  for (const auto [word, pair] : *overflows) {
    std::array<int, size_t{2} * kRun> weights;
    for (int i = 0; i < 2 * kRun; ++i)
      weights[i] = +words_[2 * ((word + i / 2) * pairs + pair) + i % 2];
    for (int sign = overflow_of(weights); sign != 0; sign = overflow_of(weights)) {
      const int list = pair / 2 * 2 + (sign < 0 ? 1 : 0);
      if (room-- == 0 || lengths[list] == kMostMagnitude) return false;
      // The index rides in the low bits, so that finding the largest needs no branch either.
      int largest = 0;
      for (int i = 0; i < 2 * kRun; ++i) largest = std::max(largest, sign * weights[i] * 8 + i);
      largest %= 8;
      weights[largest] -= sign * (1 << kOutlierShift);
      lists[list][lengths[list]++] =
          static_cast<uint16_t>(4 * (word + largest / 2) + pair % 2 * 2 + largest % 2);
    }
  }
  header_[0] = kRun;
  bounds()[0] = 0;
  for (int64_t list = 0; list < pairs; ++list) {
    std::copy_n(lists[list].begin(), lengths[list], places() + bounds()[list]);
    bounds()[list + 1] = static_cast<uint16_t>(bounds()[list] + lengths[list]);
  }
  return true;
}

void Outliers::find() {
  if (!find_for<kLongestRun>() && !find_for<2>() && !find_for<1>()) std::fill(header_, places(), 0);
}

void Outliers::copy_words(std::byte* to) const { std::memcpy(to, words_, 4 * depth_ * columns_); }

}  // namespace onnxfuse::backend::cpu
