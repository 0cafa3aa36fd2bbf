#include "ir/polynomial.h"

#include <algorithm>
#include <iterator>

namespace onnxfuse::ir {
namespace {

// Graded lexicographic order. Multiplication preserves it, which long division relies on.
bool leads(const Polynomial::Term& a, const Polynomial::Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return a.factors < b.factors;
}

}  // namespace

Polynomial Polynomial::constant(int64_t value) {
  Polynomial result;
  result.add({{}, value});
  return result;
}

Polynomial Polynomial::unknown(int id) {
  Polynomial result;
  result.add({{id}, 1});
  return result;
}

std::optional<int64_t> Polynomial::as_constant() const {
  if (terms_.empty()) return 0;
  if (terms_[0].factors.empty()) return terms_[0].coefficient;
  return std::nullopt;
}

std::optional<int> Polynomial::as_unknown() const {
  if (terms_.size() != 1 || terms_[0].coefficient != 1 || terms_[0].factors.size() != 1) {
    return std::nullopt;
  }
  return terms_[0].factors[0];
}

bool Polynomial::add(Term term) {
  auto place = std::ranges::lower_bound(terms_, term, leads);
  if (place == terms_.end() || place->factors != term.factors) {
    place = terms_.insert(place, std::move(term));
  } else if (__builtin_add_overflow(place->coefficient, term.coefficient, &place->coefficient)) {
    return false;
  }
  if (place->coefficient == 0) terms_.erase(place);
  return true;
}

std::optional<Polynomial> Polynomial::plus(const Polynomial& other, int64_t scale) const {
  Polynomial sum = *this;
  for (Term term : other.terms_) {
    if (__builtin_mul_overflow(term.coefficient, scale, &term.coefficient) ||
        !sum.add(std::move(term))) {
      return std::nullopt;
    }
  }
  return sum;
}

std::optional<Polynomial> Polynomial::times(const Polynomial& other) const {
  Polynomial product;
  for (const Term& a : terms_) {
    for (const Term& b : other.terms_) {
      Term term{};
      std::ranges::merge(a.factors, b.factors, std::back_inserter(term.factors));
      if (__builtin_mul_overflow(a.coefficient, b.coefficient, &term.coefficient) ||
          !product.add(std::move(term))) {
        return std::nullopt;
      }
    }
  }
  return product;
}

std::optional<Polynomial> Polynomial::divided_by(const Polynomial& divisor) const {
  if (divisor.terms_.empty()) return std::nullopt;
  const Term& lead = divisor.terms_[0];
  Polynomial quotient;
  std::optional<Polynomial> rest = *this;
  while (rest && !rest->terms_.empty()) {
    const Term& next = rest->terms_[0];
    if (next.coefficient == INT64_MIN || next.coefficient % lead.coefficient != 0 ||
        !std::ranges::includes(next.factors, lead.factors)) {
      return std::nullopt;
    }
    Term term{{}, next.coefficient / lead.coefficient};
    std::ranges::set_difference(next.factors, lead.factors, std::back_inserter(term.factors));
    Polynomial step;
    step.add(term);
    quotient.add(std::move(term));
    const std::optional<Polynomial> taken = step.times(divisor);
    rest = taken ? rest->plus(*taken, -1) : std::nullopt;
  }
  return rest ? std::optional(quotient) : std::nullopt;
}

}  // namespace onnxfuse::ir
