#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ir/dim.h"
#include "ir/polynomial.h"

namespace onnxfuse::ir {

/// Saturates at the limits of int64.
struct Range {
  int64_t lowest = INT64_MIN;
  int64_t highest = INT64_MAX;
};

struct TapeNode {
  // A `Sum` is a polynomial in nodes of the other kinds. `Add`, `Subtract` and `Multiply` stand in
  // for one that would be unwieldy.
  enum class Kind : uint8_t {
    Symbol,
    Sum,
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    Min,
    Max,
    Less,
    Equal,
    Select,
    Opaque,
  };

  Kind kind;
  std::array<Dim, 3> operands{};  // For a symbol, its number.
  Polynomial sum;
  OpaqueFunction function;

  Tape* tape = nullptr;
  int id = 0;
  int64_t value = 0;
  Range range;
  bool is_guarded = false;

  /// An older Dim to which a guard has shown this one equal.
  std::optional<Dim> alias;
};

/// The integer arithmetic of one trace, and the guards under which that trace holds.
class Tape {
 public:
  Tape() = default;
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// The next input of the tape, under a guard that it is within `range`.
  Dim symbol(int64_t value, Range range);

  /// Computes every node from the symbols. False if a guard fails or arithmetic overflows.
  bool evaluate(std::span<const int64_t> symbols, Sizes& sizes) const;

  /// Those from which `sizes` was computed.
  std::vector<int64_t> symbols_of(const Sizes& sizes) const;

  int node_count() const { return static_cast<int>(nodes_.size()); }
  int guard_count() const;

  // The implementation of Dim.
  static Dim combine(TapeNode::Kind kind, Dim a, Dim b, Dim c = {}, OpaqueFunction function = {});
  static int64_t guard(Dim dim);
  static Range range(Dim dim);
  static Range range_of_difference(Dim a, Dim b);
  static std::optional<Dim> exact_quotient(Dim a, Dim b);
  static bool same(Dim a, Dim b);
  static std::string formula(Dim dim, bool is_factor, int depth = 0);

 private:
  using Key = std::tuple<TapeNode::Kind, std::array<std::pair<int, int64_t>, 3>, Polynomial,
                         uintptr_t, int64_t>;

  static Tape* of(Dim a, Dim b, Dim c = {});
  Polynomial expand(Dim dim) const;
  Range range(const Polynomial& polynomial) const;
  std::optional<Dim> from_polynomial(const std::optional<Polynomial>& polynomial);
  Dim intern(TapeNode node);
  void learn(const TapeNode& guarded);
  void learn_equal(Dim a, Dim b);
  void narrow(Dim dim, Range range);

  std::deque<TapeNode> nodes_;
  std::map<Key, int> ids_;
  std::vector<int64_t> values_;  // Today's, by node.
  int symbols_ = 0;
  bool has_aliases_ = false;
};

}  // namespace onnxfuse::ir
