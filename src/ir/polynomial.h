#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

namespace onnxfuse::ir {

/// An integer polynomial in numbered unknowns. The form is canonical: equal polynomials compare
/// equal. An operation gives nothing if a coefficient overflows.
class Polynomial {
 public:
  struct Term {
    std::vector<int> factors;  // Sorted; a repeat is a power.
    int64_t coefficient;
    auto operator<=>(const Term&) const = default;
  };

  Polynomial() = default;
  static Polynomial constant(int64_t value);
  static Polynomial unknown(int id);

  /// From the highest degree down.
  const std::vector<Term>& terms() const { return terms_; }

  std::optional<int64_t> as_constant() const;
  std::optional<int> as_unknown() const;

  /// `*this + scale * other`.
  std::optional<Polynomial> plus(const Polynomial& other, int64_t scale = 1) const;
  std::optional<Polynomial> times(const Polynomial& other) const;

  /// Nothing unless the division leaves no remainder.
  std::optional<Polynomial> divided_by(const Polynomial& divisor) const;

  auto operator<=>(const Polynomial&) const = default;

 private:
  bool add(Term term);

  std::vector<Term> terms_;
};

}  // namespace onnxfuse::ir
