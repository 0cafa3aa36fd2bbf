// Rearranging elements. Axes here are never negative.
#pragma once

#include "ir/builder.h"

namespace onnxfuse::ir {

/// The shape to which NumPy would broadcast both. Throws `InputError` if there is none.
Dims broadcast_shapes(const Dims& a, const Dims& b);
Value broadcast_to(Value x, const Dims& shape);
Values broadcast_together(const Values& values);

/// Axis `i` of the result is axis `order[i]` of `x`.
Value transpose(Value x, const std::vector<int>& order);
Value move_axis(Value x, int from, int to);

/// `count` elements along an axis, from `start`, `step` apart. They are in range.
Value slice(Value x, int axis, Dim start, Dim count, Dim step = 1);
Value crop(Value x, const Dims& starts, const Dims& shape);
Value reverse(Value x, int axis);

/// One position along an axis, which is dropped.
Value pick(Value x, int axis, Dim position);

/// Replaces an axis by two: `count` windows that lie `stride` apart, and the `size` elements of
/// each, `dilation` apart.
Value windows(Value x, int axis, Dim count, Dim stride, Dim size, Dim dilation);

/// Throws `InputError` if the number of elements differs.
Value reshape(Value x, Dims shape);

/// Merges the axes from `begin`, short of `end`.
Value merge_axes(Value x, int begin, int end);
Value split_axis(Value x, int axis, const Dims& sizes);

/// Drops axes of size 1; or inserts them, at positions in the result.
Value squeeze(Value x, AxisSet axes);
Value unsqueeze(Value x, const std::vector<int>& axes);

/// A vector as a tensor of `rank` that runs along `axis`.
Value along_axis(Value vector, int axis, int rank);

/// Throws `InputError` if the other axes differ.
Value concat(const Values& pieces, int axis);
Value stack(const Values& pieces, int axis);

/// Negative amounts crop. `fill` is a scalar.
Value pad(Value x, const Dims& before, const Dims& after, Value fill);

/// Along one axis, and by default with zeros.
Value pad_axis(Value x, int axis, Dim before, Dim after, std::optional<Value> fill = {});

/// Each position along an axis, `times` in a row.
Value repeat(Value x, int axis, Dim times);

/// `x` in row-major memory of its own, which for a constant is made once.
Value compact(Value x);

/// Likewise, except that any of the first `axes` along which it is broadcast stay so.
Value compact_but_for_broadcasts(Value x, int axes);

/// A run of axes that a reshape turns into another run, with as many elements.
struct Regrouping {
  int from_begin, from_end;
  int to_begin, to_end;
};

/// The shortest such runs, from the last axes to the first.
std::vector<Regrouping> regroupings(const Dims& from, const Dims& to);

/// The view that applies `inner` and then `outer`.
View compose(const View& inner, const View& outer);

/// The operand at `index` of what lies under the views of `x`, seen through those views.
Value operand_in_view(Value x, int index);

/// Whether the node is plainly the same all along an axis.
bool is_broadcast(const Node& node, int axis);

/// The order for which the node is `transpose(operand, order)`, if it is.
std::optional<std::vector<int>> as_transpose(const Node& node);

std::vector<int> inverse(const std::vector<int>& order);

/// The entries of `items` at `order`.
template <typename T>
std::vector<T> permuted(const std::vector<T>& items, const std::vector<int>& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int index : order) result.push_back(items[index]);
  return result;
}

/// The sizes from axis `begin`, short of `end`.
inline Dims sizes_of(const Dims& shape, int begin, int end) {
  return {shape.begin() + begin, shape.begin() + end};
}

}  // namespace onnxfuse::ir
