#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace onnxfuse::ir {

class Tape;
struct TapeNode;

/// A size, a stride or any other integer that a trace computes: today's value and, if it may differ
/// on another run, the node of the tape that yields it.
///
/// Comparisons and `concrete` answer from today's value and record a guard, so whatever is decided
/// from them holds for every run that passes the guards. The `known_` functions record nothing;
/// optimisations use those.
class Dim {
 public:
  constexpr Dim() = default;
  template <std::integral T>
  constexpr Dim(T value) : value_(static_cast<int64_t>(value)) {}

  bool is_static() const { return node_ == nullptr; }

  /// The value, if it is the same on every run.
  std::optional<int64_t> known() const;

  /// Today's value, under a guard that it stays so.
  int64_t concrete() const;

  /// For cost estimates, which take a dynamic size to be large.
  int64_t estimate() const { return known().value_or(kLarge); }

  /// Today's value, for messages and checks. No plan may depend on it.
  int64_t today() const { return value_; }
  std::string text() const { return std::to_string(value_); }

  /// How it follows from the dynamic sizes s0, s1 and so on, as in "2*s0 + 1"; and the same in
  /// parentheses if it is a sum.
  std::string formula() const;
  std::string formula_as_factor() const;

  /// Bounds that hold on every run.
  int64_t lowest() const;
  int64_t highest() const;

  /// A positive number that divides the value on every run.
  int64_t known_factor() const;

  /// Equal for two Dims of one tape exactly if they are the same constant or the same node.
  std::pair<int, int64_t> identity() const;

 private:
  friend class Tape;
  friend class Sizes;
  static constexpr int64_t kLarge = 1024;

  constexpr Dim(int64_t value, const TapeNode* node) : value_(value), node_(node) {}

  int64_t value_ = 0;
  const TapeNode* node_ = nullptr;
};

using Dims = std::vector<Dim>;

// These throw `InputError` on overflow. Division rounds down, and first guards its divisor.
Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator*(Dim a, Dim b);
Dim operator/(Dim a, Dim b);
Dim operator%(Dim a, Dim b);
inline Dim operator-(Dim a) { return Dim() - a; }
inline Dim& operator+=(Dim& a, Dim b) { return a = a + b; }
inline Dim& operator*=(Dim& a, Dim b) { return a = a * b; }
inline Dim divide_up(Dim a, Dim b) { return -(-a / b); }

Dim min(Dim a, Dim b);
Dim max(Dim a, Dim b);
Dim product(std::span<const Dim> factors);

// Conditions as values, 0 or 1. They record no guard.
Dim is_less(Dim a, Dim b);
Dim is_equal(Dim a, Dim b);
Dim select(Dim condition, Dim if_true, Dim if_false);

/// Any other function of up to three integers, whose result lies from `lowest` to `highest`.
struct OpaqueFunction {
  int64_t (*apply)(int64_t code, int64_t a, int64_t b, int64_t c) = nullptr;
  int64_t code = 0;
  int64_t lowest = INT64_MIN;
  int64_t highest = INT64_MAX;
};
Dim apply(const OpaqueFunction& function, Dim a, Dim b = {}, Dim c = {});

inline bool operator==(Dim a, Dim b) { return is_equal(a, b).concrete() != 0; }
inline bool operator<(Dim a, Dim b) { return is_less(a, b).concrete() != 0; }
inline bool operator>(Dim a, Dim b) { return b < a; }
inline bool operator<=(Dim a, Dim b) { return !(b < a); }
inline bool operator>=(Dim a, Dim b) { return !(a < b); }

bool known_equal(Dim a, Dim b);
bool known_equal(std::span<const Dim> a, std::span<const Dim> b);
bool known_less(Dim a, Dim b);

/// `a / b`, if the division is exact on every run.
std::optional<Dim> known_quotient(Dim a, Dim b);

/// The estimated product, as a double because it may be huge.
double estimate(std::span<const Dim> factors);

Dims dense_strides(std::span<const Dim> shape);

/// As in "[8,3]", with today's values.
std::string text(std::span<const Dim> dims);

/// As in "[s0,3]".
std::string formula(std::span<const Dim> dims);

/// The values of one tape's nodes on one run.
class Sizes {
 public:
  int64_t operator()(Dim dim) const;
  std::vector<int64_t> operator()(std::span<const Dim> dims) const;

 private:
  friend class Tape;
  std::vector<int64_t> values_;
};

}  // namespace onnxfuse::ir
