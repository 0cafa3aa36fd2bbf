// What a value is at the tokens that are not computed, found by propagating the mask's zero.
#pragma once

#include "compiler/padding/token_axes.h"
#include "compiler/plan/padding.h"
#include "ir/scalar.h"

namespace onnxfuse::compiler {

class AtPadding {
 public:
  struct Fact {
    std::optional<ir::Scalar> exactly;
    /// The most that a float has had added, if whatever is not known is moderate.
    double ceiling = 0;

    bool is_zero(DType type) const;

    /// Whether such a score has no weight beside one that is moderate.
    bool hides() const;
  };

  AtPadding(const ir::Program& program, const TokenGrid& grid, const Padding& padding);

  Fact of(const ir::Node& node, const TokenAxes& axes);

 private:
  Fact derive(const ir::Node& node, const TokenAxes& axes);
  Fact of_gather(const ir::Node& node, const TokenAxes& axes);
  bool is_below_count(const ir::Node& node, const TokenAxes& axes) const;

  const TokenGrid& grid_;
  const Padding& padding_;
  std::vector<bool> follows_mask_;  // By node: whether it does so without a call in between.
  int visits_left_ = 0;
};

}  // namespace onnxfuse::compiler
