#include "ir/tape.h"

#include <algorithm>

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::ir {
namespace {

using Kind = TapeNode::Kind;

// Past these, expanding products costs more than the cancellations could save.
constexpr size_t kMostTerms = 32;
constexpr size_t kHighestDegree = 16;

int64_t saturate(__int128_t value) {
  return static_cast<int64_t>(std::clamp<__int128_t>(value, INT64_MIN, INT64_MAX));
}

// A saturated bound means "no bound", which adding to it must not undo.
Range operator+(Range a, Range b) {
  const bool no_floor = a.lowest == INT64_MIN || b.lowest == INT64_MIN;
  const bool no_ceiling = a.highest == INT64_MAX || b.highest == INT64_MAX;
  return {no_floor ? INT64_MIN : saturate(__int128_t{a.lowest} + b.lowest),
          no_ceiling ? INT64_MAX : saturate(__int128_t{a.highest} + b.highest)};
}

Range operator*(Range a, Range b) {
  const auto times = [](int64_t x, int64_t y) {
    const int64_t product = saturate(__int128_t{x} * y);
    return product == -INT64_MAX ? INT64_MIN : product;
  };
  const auto [lowest, highest] =
      std::minmax({times(a.lowest, b.lowest), times(a.lowest, b.highest),
                   times(a.highest, b.lowest), times(a.highest, b.highest)});
  return {lowest, highest};
}

int64_t floor_divide(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Range range_of(Kind kind, Range a, Range b, Range c, const OpaqueFunction& function) {
  switch (kind) {
    case Kind::Add:
      return a + b;
    case Kind::Subtract:
      return a + b * Range{-1, -1};
    case Kind::Multiply:
      return a * b;
    case Kind::Divide:
      if (b.lowest <= 0) return {};
      return {floor_divide(a.lowest, a.lowest < 0 ? b.lowest : b.highest),
              floor_divide(a.highest, a.highest < 0 ? b.highest : b.lowest)};
    case Kind::Modulo:
      return b.lowest > 0 ? Range{0, b.highest - 1} : Range{};
    case Kind::Min:
      return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
    case Kind::Max:
      return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
    case Kind::Select:
      return {std::min(b.lowest, c.lowest), std::max(b.highest, c.highest)};
    case Kind::Opaque:
      return {function.lowest, function.highest};
    default:
      return {0, 1};
  }
}

std::optional<int64_t> compute(Kind kind, int64_t a, int64_t b, int64_t c,
                               const OpaqueFunction& function) {
  int64_t result = 0;
  const auto unless = [&](bool overflows) {
    return overflows ? std::nullopt : std::optional(result);
  };
  switch (kind) {
    case Kind::Add:
      return unless(__builtin_add_overflow(a, b, &result));
    case Kind::Subtract:
      return unless(__builtin_sub_overflow(a, b, &result));
    case Kind::Multiply:
      return unless(__builtin_mul_overflow(a, b, &result));
    case Kind::Divide:
    case Kind::Modulo:
      if (b == 0 || (a == INT64_MIN && b == -1)) return std::nullopt;
      if (kind == Kind::Divide) return floor_divide(a, b);
      return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
    case Kind::Min:
      return std::min(a, b);
    case Kind::Max:
      return std::max(a, b);
    case Kind::Less:
      return a < b ? 1 : 0;
    case Kind::Equal:
      return a == b ? 1 : 0;
    case Kind::Select:
      return a != 0 ? b : c;
    default:
      return function.apply(function.code, a, b, c);
  }
}

std::optional<int64_t> compute(const Polynomial& polynomial, const std::vector<int64_t>& values) {
  int64_t total = 0;
  for (const Polynomial::Term& term : polynomial.terms()) {
    int64_t product = term.coefficient;
    for (const int factor : term.factors) {
      if (__builtin_mul_overflow(product, values[factor], &product)) return std::nullopt;
    }
    if (__builtin_add_overflow(total, product, &total)) return std::nullopt;
  }
  return total;
}

}  // namespace

Dim Tape::symbol(int64_t value, Range range) {
  return intern({.kind = Kind::Symbol, .operands = {symbols_++}, .value = value, .range = range});
}

bool Tape::evaluate(std::span<const int64_t> symbols, Sizes& sizes) const {
  sizes.values_.resize(nodes_.size());
  for (const TapeNode& node : nodes_) {
    const auto& [a, b, c] = node.operands;
    const std::optional<int64_t> value =
        node.kind == Kind::Symbol ? symbols[a.value_]
        : node.kind == Kind::Sum  ? compute(node.sum, sizes.values_)
                                  : compute(node.kind, sizes(a), sizes(b), sizes(c), node.function);
    if (!value || (node.is_guarded && *value != node.value)) return false;
    if (*value < node.range.lowest || *value > node.range.highest) return false;
    sizes.values_[node.id] = *value;
  }
  return true;
}

std::vector<int64_t> Tape::symbols_of(const Sizes& sizes) const {
  std::vector<int64_t> symbols(symbols_);
  for (const TapeNode& node : nodes_) {
    if (node.kind == Kind::Symbol) symbols[node.operands[0].value_] = sizes.values_[node.id];
  }
  return symbols;
}

int Tape::guard_count() const {
  return static_cast<int>(std::ranges::count_if(nodes_, &TapeNode::is_guarded));
}

Tape* Tape::of(Dim a, Dim b, Dim c) {
  for (const Dim dim : {a, b, c}) {
    if (!dim.is_static()) return dim.node_->tape;
  }
  return nullptr;
}

Dim Tape::intern(TapeNode node) {
  const auto& [a, b, c] = node.operands;
  Key key{node.kind,
          {a.identity(), b.identity(), c.identity()},
          node.sum,
          reinterpret_cast<uintptr_t>(node.function.apply),
          node.function.code};
  const auto [entry, is_new] = ids_.emplace(std::move(key), node_count());
  if (is_new) {
    node.tape = this;
    node.id = entry->second;
    values_.push_back(node.value);
    nodes_.push_back(std::move(node));
  }
  const TapeNode& interned = nodes_[entry->second];
  return interned.alias.value_or(Dim(interned.value, &interned));
}

Polynomial Tape::expand(Dim dim) const {
  if (dim.is_static()) return Polynomial::constant(dim.value_);
  const TapeNode& node = *dim.node_;
  if (node.alias) return expand(*node.alias);
  if (node.kind != Kind::Sum) return Polynomial::unknown(node.id);
  if (!has_aliases_) return node.sum;

  std::optional<Polynomial> total = Polynomial();
  for (const Polynomial::Term& term : node.sum.terms()) {
    std::optional<Polynomial> product = Polynomial::constant(term.coefficient);
    for (const int factor : term.factors) {
      if (product) product = product->times(expand({values_[factor], &nodes_[factor]}));
    }
    total = total && product ? total->plus(*product) : std::nullopt;
  }
  return total.value_or(node.sum);
}

Range Tape::range(const Polynomial& polynomial) const {
  Range total{0, 0};
  for (const Polynomial::Term& term : polynomial.terms()) {
    Range product{term.coefficient, term.coefficient};
    for (const int factor : term.factors) product = product * nodes_[factor].range;
    total = total + product;
  }
  return total;
}

Range Tape::range(Dim dim) {
  if (dim.is_static()) return {dim.value_, dim.value_};
  const TapeNode& node = *dim.node_;
  if (node.kind != Kind::Sum) return node.range;
  // Guards may have narrowed the factors since the node was made.
  const Range now = node.tape->range(node.sum);
  return {std::max(now.lowest, node.range.lowest), std::min(now.highest, node.range.highest)};
}

Range Tape::range_of_difference(Dim a, Dim b) {
  const Range apart = range_of(Kind::Subtract, range(a), range(b), {}, {});
  if (a.is_static() || b.is_static()) return apart;
  const Tape& tape = *of(a, b);
  const std::optional<Polynomial> difference = tape.expand(a).plus(tape.expand(b), -1);
  const Range together = difference ? tape.range(*difference) : Range{};
  return {std::max(apart.lowest, together.lowest), std::min(apart.highest, together.highest)};
}

std::optional<Dim> Tape::from_polynomial(const std::optional<Polynomial>& polynomial) {
  if (!polynomial) return std::nullopt;
  if (const auto constant = polynomial->as_constant()) return *constant;
  if (const auto id = polynomial->as_unknown()) return Dim(values_[*id], &nodes_[*id]);
  const auto& terms = polynomial->terms();
  const std::optional<int64_t> value = compute(*polynomial, values_);
  if (!value || terms.size() > kMostTerms || terms[0].factors.size() > kHighestDegree) {
    return std::nullopt;
  }
  return intern({.kind = Kind::Sum, .sum = *polynomial, .value = *value});
}

Dim Tape::combine(Kind kind, Dim a, Dim b, Dim c, OpaqueFunction function) {
  const std::optional<int64_t> value = compute(kind, a.value_, b.value_, c.value_, function);
  if (!value) {
    fail<InputError>("a size computed from {} and {} overflows 64 bits", a.value_, b.value_);
  }
  Tape* tape = of(a, b, c);
  if (tape == nullptr) return *value;

  std::optional<Polynomial> sum;
  if (kind == Kind::Add) sum = tape->expand(a).plus(tape->expand(b));
  if (kind == Kind::Subtract) sum = tape->expand(a).plus(tape->expand(b), -1);
  if (kind == Kind::Multiply) sum = tape->expand(a).times(tape->expand(b));
  if (const std::optional<Dim> result = tape->from_polynomial(sum)) return *result;
  return tape->intern({.kind = kind,
                       .operands = {a, b, c},
                       .function = function,
                       .value = *value,
                       .range = range_of(kind, range(a), range(b), range(c), function)});
}

std::optional<Dim> Tape::exact_quotient(Dim a, Dim b) {
  Tape* tape = of(a, b);
  if (tape != nullptr) return tape->from_polynomial(tape->expand(a).divided_by(tape->expand(b)));
  if (compute(Kind::Modulo, a.value_, b.value_, 0, {}) != 0) return std::nullopt;
  return a.value_ / b.value_;
}

bool Tape::same(Dim a, Dim b) {
  if (a.value_ != b.value_) return false;
  if (a.node_ == b.node_) return true;
  const Tape& tape = *of(a, b);
  return tape.has_aliases_ && tape.expand(a) == tape.expand(b);
}

int64_t Tape::guard(Dim dim) {
  if (dim.known()) return dim.value_;
  Tape& tape = *dim.node_->tape;
  TapeNode& node = tape.nodes_[dim.node_->id];
  node.is_guarded = true;
  tape.learn(node);
  tape.learn_equal(dim, dim.value_);
  return dim.value_;
}

// What a guard implies holds for every run of the plan, so later questions may use it.
void Tape::learn(const TapeNode& guarded) {
  const Dim a = guarded.operands[0];
  const Dim b = guarded.operands[1];
  const bool holds = guarded.value != 0;
  if (guarded.kind == Kind::Less) {
    const auto [low, high] = holds ? std::pair(a, b) : std::pair(b, a);
    const int gap = holds ? 1 : 0;
    narrow(low, {.highest = high.highest() - gap});
    narrow(high, {.lowest = low.lowest() + gap});
  } else if (guarded.kind == Kind::Equal && holds) {
    learn_equal(a, b);
  } else if (guarded.kind == Kind::Equal && b.is_static() && b.value_ == a.lowest()) {
    narrow(a, {.lowest = b.value_ + 1});
  }
}

void Tape::learn_equal(Dim a, Dim b) {
  if (a.identity() < b.identity()) std::swap(a, b);
  narrow(a, range(b));
  narrow(b, range(a));
  TapeNode& newer = nodes_[a.node_->id];
  if (!newer.alias) newer.alias = b;
  // Conditions are no factors of sizes, so their aliases need not slow down every comparison.
  has_aliases_ |= newer.kind != Kind::Less && newer.kind != Kind::Equal;

  // One row means one batch and one token.
  const auto& terms = newer.sum.terms();
  const auto is_size = [&](int factor) { return nodes_[factor].range.lowest >= 0; };
  if (b.known() == 1 && terms.size() == 1 && std::ranges::all_of(terms[0].factors, is_size)) {
    for (const int factor : terms[0].factors) learn_equal({values_[factor], &nodes_[factor]}, 1);
  }
}

void Tape::narrow(Dim dim, Range range) {
  if (dim.is_static()) return;
  Range& known = nodes_[dim.node_->id].range;
  known = {std::max(known.lowest, range.lowest), std::min(known.highest, range.highest)};
}

}  // namespace onnxfuse::ir
