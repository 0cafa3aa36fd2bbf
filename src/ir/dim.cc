#include "ir/dim.h"

#include "core/fail.h"
#include "core/util.h"
#include "ir/tape.h"

namespace onnxfuse::ir {
namespace {

using Kind = TapeNode::Kind;

bool known_at_most(Dim a, Dim b) {
  return a.highest() <= b.lowest() || Tape::range_of_difference(a, b).highest <= 0;
}

// A canonical order for the operands of commutative operations, with any constant second.
Dim combine_unordered(Kind kind, Dim a, Dim b) {
  return a.identity() < b.identity() ? Tape::combine(kind, b, a) : Tape::combine(kind, a, b);
}

void guard_divisor(Dim a, Dim b) {
  if (b == 0) fail<InputError>("a size of {} is divided by zero", a.text());
}

}  // namespace

std::optional<int64_t> Dim::known() const {
  if (is_static()) return value_;
  const Range range = Tape::range(*this);
  return range.lowest == range.highest ? std::optional(value_) : std::nullopt;
}

int64_t Dim::concrete() const { return Tape::guard(*this); }
int64_t Dim::lowest() const { return Tape::range(*this).lowest; }
int64_t Dim::highest() const { return Tape::range(*this).highest; }

int64_t Dim::known_factor() const {
  int64_t factor = is_static() ? value_ : 0;
  if (!is_static()) {
    for (const Polynomial::Term& term : node_->sum.terms())
      factor = std::gcd(factor, term.coefficient);
  }
  return std::max<int64_t>(std::abs(factor), 1);
}

std::pair<int, int64_t> Dim::identity() const {
  return is_static() ? std::pair(-1, value_) : std::pair(node_->id, int64_t{0});
}

Dim operator+(Dim a, Dim b) {
  if (known_equal(a, 0)) return b;
  return known_equal(b, 0) ? a : Tape::combine(Kind::Add, a, b);
}

Dim operator-(Dim a, Dim b) { return Tape::combine(Kind::Subtract, a, b); }

Dim operator*(Dim a, Dim b) {
  if (known_equal(a, 1)) return b;
  return known_equal(b, 1) ? a : Tape::combine(Kind::Multiply, a, b);
}

Dim operator/(Dim a, Dim b) {
  guard_divisor(a, b);
  if (const std::optional<Dim> exact = known_quotient(a, b)) return *exact;
  return Tape::combine(Kind::Divide, a, b);
}

Dim operator%(Dim a, Dim b) {
  guard_divisor(a, b);
  return known_quotient(a, b) ? 0 : Tape::combine(Kind::Modulo, a, b);
}

Dim min(Dim a, Dim b) {
  if (known_at_most(a, b)) return a;
  return known_at_most(b, a) ? b : combine_unordered(Kind::Min, a, b);
}

Dim max(Dim a, Dim b) {
  if (known_at_most(a, b)) return b;
  return known_at_most(b, a) ? a : combine_unordered(Kind::Max, a, b);
}

Dim product(std::span<const Dim> factors) {
  Dim result = 1;
  for (const Dim factor : factors) result *= factor;
  return result;
}

Dim is_less(Dim a, Dim b) {
  if (known_less(a, b)) return 1;
  return known_at_most(b, a) ? 0 : Tape::combine(Kind::Less, a, b);
}

Dim is_equal(Dim a, Dim b) {
  if (known_equal(a, b)) return 1;
  return known_less(a, b) || known_less(b, a) ? 0 : combine_unordered(Kind::Equal, a, b);
}

Dim select(Dim condition, Dim if_true, Dim if_false) {
  if (const auto known = condition.known()) return *known != 0 ? if_true : if_false;
  if (known_equal(if_true, if_false)) return if_true;
  return Tape::combine(Kind::Select, condition, if_true, if_false);
}

Dim apply(const OpaqueFunction& function, Dim a, Dim b, Dim c) {
  return Tape::combine(Kind::Opaque, a, b, c, function);
}

bool known_equal(Dim a, Dim b) { return Tape::same(a, b); }

bool known_equal(std::span<const Dim> a, std::span<const Dim> b) {
  return std::ranges::equal(a, b, Tape::same);
}

bool known_less(Dim a, Dim b) {
  return a.highest() < b.lowest() || Tape::range_of_difference(a, b).highest < 0;
}

std::optional<Dim> known_quotient(Dim a, Dim b) { return Tape::exact_quotient(a, b); }

double estimate(std::span<const Dim> factors) {
  double result = 1;
  for (const Dim factor : factors) result *= static_cast<double>(factor.estimate());
  return result;
}

Dims dense_strides(std::span<const Dim> shape) {
  Dims strides(shape.size(), 1);
  for (int axis = length(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

std::string text(std::span<const Dim> dims) {
  return fmt::format("[{}]", join(dims, ",", [](Dim dim) { return dim.text(); }));
}

int64_t Sizes::operator()(Dim dim) const {
  return dim.is_static() ? dim.value_ : values_[dim.node_->id];
}

std::vector<int64_t> Sizes::operator()(std::span<const Dim> dims) const {
  return map_to_vector(dims, [this](Dim dim) { return (*this)(dim); });
}

}  // namespace onnxfuse::ir
