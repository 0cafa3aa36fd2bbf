// What the passes over attention's programs share. A value here has the axes of the scores.
#pragma once

#include <map>

#include "ir/variation.h"

namespace onnxfuse::compiler {

inline constexpr int kHeadAxis = 1;
inline constexpr int kQueryAxis = 2;
inline constexpr int kKeyAxis = 3;

/// The most maps between the products and the softmax.
inline constexpr int kMostScoreSteps = 32;

/// This far below the scores a value is stored whatever its size, which bounds the recursion.
inline constexpr int kMostInlineDepth = 100;

/// Whether it is a view of an iota, and so affine in its coordinates.
inline bool is_position(ir::Value x) {
  return x.node().is<ir::View>() && x.operand(0).node().is<ir::Iota>();
}

using Programs = std::map<ir::Attention::Role, ir::Value>;

/// An attention on the first three of `arrays`.
ir::Value attention_with(ir::Attention how, const ir::Values& arrays, const Programs& programs);

/// Passes the programs of each attention through `change`.
void rewrite_programs(ir::Program& program, const std::function<void(Programs&)>& change);

class ScoreVariation : public ir::Variation {
 public:
  /// Along queries or keys; and along both.
  bool moves(ir::Value x) { return of(x).has(kQueryAxis) || of(x).has(kKeyAxis); }
  bool spans(ir::Value x) { return of(x).has(kQueryAxis) && of(x).has(kKeyAxis); }

  /// Whether it is a pointwise function of the products.
  bool has_products(ir::Value x) { return has_products(x, 0); }

 private:
  bool has_products(ir::Value x, int depth);

  std::map<const ir::Node*, bool> has_products_;
};

/// `x` for chosen pairs of a query and a key, with products of zero. The positions have a size of 1
/// on the first two axes. Only those pairs are computed, of all that goes into `x` too.
ir::Value sampled(ir::Value x, ir::Value queries, ir::Value keys, ScoreVariation& variation);

/// Gives `compute()`, which runs once for each node.
template <typename Result>
Result once_for(ir::Value x, std::map<const ir::Node*, Result>& known, const auto& compute) {
  if (const auto found = known.find(&x.node()); found != known.end()) return found->second;
  return known.emplace(&x.node(), compute()).first->second;
}

}  // namespace onnxfuse::compiler
