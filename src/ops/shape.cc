// Operators that rearrange all of a tensor, or ask about its shape.

#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

Data identity(OpContext& op) { return {op.datum(0)}; }

Value shape_of(OpContext& op) {
  const int rank = op.input(0).rank();
  const auto bound = [&](std::string_view name, int fallback) {
    const int64_t axis = op.integer(name, fallback);
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = bound("start", 0);
  return op.builder().vector(
      ir::sizes_of(op.input(0).shape(), start, std::max(start, bound("end", rank))));
}

Value element_count(OpContext& op) {
  return op.builder().integer(DType::Int64, op.input(0).size());
}

Value lower_reshape(OpContext& op) {
  const Value x = op.input(0);
  const Dims requested = op.dims(1);
  const auto refuse = [&](std::string_view why) {
    op.reject("cannot reshape {}, to {}: {}", op.describe(0), ir::text(requested), why);
  };
  Dims shape = requested;
  Dim* inferred = nullptr;
  for (int axis = 0; axis < length(shape); ++axis) {
    Dim& size = shape[axis];
    if (size < 0) {
      if (size != -1 || inferred != nullptr) refuse("only one size may be negative, and only -1");
      inferred = &(size = 1);
    } else if (!op.flag("allowzero")) {
      // A zero copies the input's size, which needs no guard where it is that size anyway.
      const bool is_copy = axis < x.rank() && known_equal(size, x.size(axis));
      if (is_copy || size != 0) continue;
      if (axis >= x.rank()) refuse("a 0 copies a size that the input lacks; set allowzero=1");
      size = x.size(axis);
    }
  }
  if (inferred != nullptr) {
    if (product(shape) == 0) refuse("the -1 could stand for any size");
    *inferred = x.size() / product(shape);
  }
  if (product(shape) != x.size()) refuse("the numbers of elements differ");
  return reshape(x, shape);
}

Value flatten(OpContext& op) {
  const Value x = op.input(0);
  const int64_t given = op.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : op.axis(given);
  return merge_axes(merge_axes(x, axis, x.rank()), 0, axis);
}

Value lower_squeeze(OpContext& op) {
  const Value x = op.input(0);
  std::vector<int> axes = op.axes(op.concrete(1, "axes").value_or(std::vector<int64_t>{}));
  for (const int axis : axes) {
    if (x.size(axis) != 1) op.reject("axis {} of {}, must have size 1", axis, op.describe(0));
  }
  if (axes.empty()) {
    axes = integers(0, x.rank());
    std::erase_if(axes, [&](int axis) { return x.size(axis) != 1; });
  }
  return squeeze(x, axes);
}

Value lower_unsqueeze(OpContext& op) {
  const auto axes = op.concrete(1, "axes");
  if (!axes) op.reject("it needs axes, as its second input or as an attribute");
  return unsqueeze(op.input(0), op.distinct_axes(*axes, 0, length(*axes)));
}

Value lower_transpose(OpContext& op) {
  std::vector<int> order = integers(0, op.input(0).rank());
  std::ranges::reverse(order);
  if (op.has("perm")) order = op.distinct_axes(op.integers("perm"));
  if (length(order) != op.input(0).rank()) {
    op.reject("perm [{}] must list every axis of {}", join(order, ","), op.describe(0));
  }
  return transpose(op.input(0), order);
}

Value expand(OpContext& op) {
  return broadcast_to(op.input(0), broadcast_shapes(op.input(0).shape(), op.sizes(1)));
}

Value tile(OpContext& op) {
  Value x = op.input(0);
  const Dims repeats = op.sizes(1);
  if (length(repeats) != x.rank()) {
    op.reject("repeats {} must have an entry for each axis of {}", ir::text(repeats),
              op.describe(0));
  }
  constexpr int64_t kShortRun = 16;
  bool has_short_runs = false;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (known_equal(repeats[axis], 1)) continue;
    // Short runs are slow to copy, so they are joined before they are repeated again.
    if (has_short_runs) x = compact(x);
    const double run = ir::estimate(ir::sizes_of(x.shape(), axis, x.rank()));
    has_short_runs = run > 1 && run < kShortRun;
    x = merge_axes(windows(x, axis, repeats[axis], 0, x.size(axis), 1), axis, axis + 2);
  }
  return x;
}

Value depth_to_space(OpContext& op) {
  const Value x = op.input(0, 4);
  const Dim block = op.positive("blocksize");
  const Dim channels = x.size(1) / (block * block);
  const Value blocks =
      op.text("mode", "DCR") == "DCR"
          ? transpose(split_axis(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
          : transpose(split_axis(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return merge_axes(merge_axes(blocks, 4, 6), 2, 4);
}

Value space_to_depth(OpContext& op) {
  const Value x = op.input(0, 4);
  const Dim block = op.positive("blocksize");
  const Value blocks =
      reshape(x, {x.size(0), x.size(1), x.size(2) / block, block, x.size(3) / block, block});
  const bool channels_lead = op.text("mode", "DCR") == "CRD";
  return merge_axes(transpose(blocks, channels_lead ? std::vector{0, 1, 3, 5, 2, 4}
                                                    : std::vector{0, 3, 5, 1, 2, 4}),
                    1, 4);
}

}  // namespace

Table shape_operators() {
  return {
      {"Identity", 1, "A -> A", {}, "", identity},
      {"Shape", 1, "T -> int64", {kAllTypes}, "start:int end:int", shape_of},
      {"Size", 1, "T -> int64", {kAllTypes}, "", element_count},
      {"Reshape", 5, "T, int64 -> T", {kAllTypes}, "allowzero:int", lower_reshape},
      {"Flatten", 1, "T -> T", {kAllTypes}, "axis:int", flatten},
      {"Squeeze", 1, "T, int64? -> T", {kAllTypes}, "axes:ints", lower_squeeze},
      {"Unsqueeze", 1, "T, int64? -> T", {kAllTypes}, "axes:ints", lower_unsqueeze},
      {"Transpose", 1, "T -> T", {kAllTypes}, "perm:ints", lower_transpose},
      {"Expand", 8, "T, int64 -> T", {kAllTypes}, "", expand},
      {"Tile", 6, "T, int64 -> T", {kAllTypes}, "", tile},
      {"DepthToSpace", 1, "T -> T", {kAllTypes}, "blocksize:int! mode:DCR|CRD", depth_to_space},
      {"SpaceToDepth", 1, "T -> T", {kAllTypes}, "blocksize:int! mode:DCR|CRD", space_to_depth},
  };
}

}  // namespace onnxfuse::ops
