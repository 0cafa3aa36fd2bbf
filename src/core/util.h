#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace onnxfuse {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

template <typename Range>
constexpr int length(const Range& range) {
  return static_cast<int>(std::size(range));
}

inline int64_t product_of(std::span<const int64_t> factors) {
  return std::accumulate(factors.begin(), factors.end(), int64_t{1}, std::multiplies{});
}

template <typename Range, typename T>
bool contains(const Range& range, const T& value) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

/// The position of `value` in `items`, to which it is appended if it is new.
template <typename T>
int intern(std::vector<T>& items, const T& value) {
  const auto position = static_cast<int>(std::ranges::find(items, value) - items.begin());
  if (position == length(items)) items.push_back(value);
  return position;
}

template <typename Range, typename F>
auto map_to_vector(const Range& range, F function) {
  std::vector<std::decay_t<decltype(function(*std::begin(range)))>> results;
  results.reserve(std::size(range));
  for (const auto& item : range) results.push_back(function(item));
  return results;
}

template <typename T>
std::vector<T> concatenated(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// `begin`, `begin + 1`, and so on, short of `end`.
inline std::vector<int> integers(int begin, int end) {
  std::vector<int> values(std::max(end - begin, 0));
  std::iota(values.begin(), values.end(), begin);
  return values;
}

/// A visitor made of lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace onnxfuse
