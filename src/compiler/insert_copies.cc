#include <set>

#include "compiler/passes.h"
#include "compiler/regions.h"
#include "core/util.h"
#include "ir/indexing.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using ir::Value;
using ir::Values;

// A kernel evaluates every piece of a concatenation at every position, and then chooses.
constexpr size_t kMostInlinePieces = 4;

bool is_contiguous(const Region& region, int from_end) {
  return known_equal(region.strides.end()[-from_end], 1) ||
         known_equal(region.shape.end()[-from_end], 1);
}

// Rows or columns that are contiguous and do not overlap, and one stride for the whole batch.
bool suits_blas(const Region& region) {
  const auto is_major = [&](int inner, int outer) {
    return is_contiguous(region, inner) &&
           (known_equal(region.shape.end()[-outer], 1) ||
            region.strides.end()[-outer] >= region.shape.end()[-inner]);
  };
  std::optional<Dim> expected;
  for (int axis = length(region.shape) - 3; axis >= 0; --axis) {
    if (known_equal(region.shape[axis], 1)) continue;
    const Dim stride = region.strides[axis];
    if (stride.lowest() < 0 || (expected && !known_equal(stride, *expected))) return false;
    expected = stride * region.shape[axis];
  }
  return is_major(1, 2) || is_major(2, 1);
}

class Inserter {
 public:
  explicit Inserter(const Target& target) : target_(target) {}

  std::optional<Value> rewrite_node(ir::Builder& builder, const Node& node, Values operands) {
    if (const auto* loop = node.as<ir::Loop>()) {
      operands.insert(operands.begin(), builder.iota(loop->trips));
    }
    // Our own GEMM converts its weights as it goes, but takes its rows in float32.
    if (node.is<ir::MatMul, ir::Conv, ir::Attention>() && target_.has_own_gemm)
      operands[0] = widen(operands[0]);
    if (const auto* scatter = node.as<ir::Scatter>();
        scatter && !scatter->rows_are_unique && target_.scatters_in_parallel) {
      const Value order = argsort(operands[1], 0, operands[1].size(0), false);
      for (const int i : {1, 2}) operands[i] = take(operands[i], order, 0);
    }
    for (int i = 0; i < length(operands); ++i) {
      if (is_call(node) && !can_take(node, i, operands[i].node())) {
        operands[i] = compact_but_for_broadcasts(operands[i], node.is<ir::Attention>() ? 3 : 0);
      }
      if (node.is<ir::Concat>() && !stays_inline(node)) operands[i] = copy_to_place(operands[i]);
    }
    return builder.clone(node, operands);
  }

  Value finish_output(Value output) {
    Value source = output;
    while (source.node().is<ir::Reshape>() || keeps_order(source.node()))
      source = source.operand(0);
    const Node& node = source.node();
    if (const auto order = as_transpose(node)) return copy_to_place(source.operand(0), *order);
    const bool is_computed = !node.is<ir::Input, ir::Constant, ir::Literal, ir::View>();
    const bool is_free = is_computed && !node.is_constant && claimed_.insert(&node).second;
    return is_free ? source : copy_to_place(source);
  }

 private:
  Value copy_to_place(Value x, std::vector<int> order = {}) {
    return x.builder().add(ir::Copy{++destinations_, std::move(order)}, x.type(), x.shape(), {x});
  }

  bool can_take(const Node& call, int index, const Node& operand) const {
    const Node& base = base_of(operand);
    if (base.is<ir::Literal>() && !base.is_constant) return false;
    const std::optional<Region> region = region_of(operand, whole_region(base, 0));
    if (!region) return false;
    if (call.is<ir::MatMul, ir::Conv>() && index == 1 && target_.has_own_gemm) return true;
    if (call.is<ir::MatMul>()) {
      return target_.has_own_gemm ? is_contiguous(*region, 1) : suits_blas(*region);
    }
    if (call.is<ir::Attention>()) return is_contiguous(*region, 1);
    return region->is_dense();
  }

  bool stays_inline(const Node& concat) const {
    const int axis = concat.as<ir::Concat>()->axis;
    if (concat.operands.size() > kMostInlinePieces) return false;
    const bool is_even = std::ranges::all_of(concat.operands, [&](const Node* piece) {
      return known_equal(piece->shape[axis], concat.operand(0).shape[axis]);
    });
    // Uneven pieces are loaded under a condition, which within a row rules out whole vectors.
    return is_even || (target_.steps_are_costly && axis + 1 < concat.rank());
  }

  const Target& target_;
  int destinations_ = 0;
  std::set<const Node*> claimed_;
};

}  // namespace

ir::Program insert_copies(const ir::Program& program, const Target& target) {
  Inserter inserter(target);
  return rewrite(program, std::bind_front(&Inserter::rewrite_node, &inserter),
                 std::bind_front(&Inserter::finish_output, &inserter));
}

}  // namespace onnxfuse::compiler
