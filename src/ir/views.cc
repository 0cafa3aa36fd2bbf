#include "ir/views.h"

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::ir {
namespace {

View identity_view(int rank) {
  const auto walk = [](int axis) { return View::Axis{axis, 1}; };
  return {map_to_vector(integers(0, rank), walk), Dims(rank)};
}

Value apply_view(Value x, View view, Dims shape) {
  return x.builder().add(std::move(view), x.type(), std::move(shape), {x});
}

// Asks about a static 1, then equality, and only then a dynamic 1, so that a batch of one passes
// the same guards as any other.
std::optional<Dim> broadcast_sizes(Dim a, Dim b) {
  if (known_equal(a, 1)) return b;
  if (known_equal(b, 1)) return a;
  if (a == b) return std::min(a, b, [](Dim x, Dim y) { return x.identity() < y.identity(); });
  if (a == 1) return b;
  if (b == 1) return a;
  return std::nullopt;
}

// A reshape, if the node is the same all along the axes that it merges or splits.
std::optional<View> as_view(const Node& node, const Dims& shape) {
  View view{std::vector<View::Axis>(shape.size()), Dims(node.rank())};
  for (const Regrouping run : regroupings(node.shape, shape)) {
    const bool is_kept = run.from_end == run.from_begin + 1 && run.to_end == run.to_begin + 1;
    if (is_kept) view.axes[run.to_begin] = {run.from_begin, 1};
    for (int axis = run.from_begin; !is_kept && axis < run.from_end; ++axis) {
      if (!is_broadcast(node, axis)) return std::nullopt;
    }
  }
  return view;
}

}  // namespace

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims shape = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim x = a[a.size() - back];
    const Dim y = b[b.size() - back];
    const std::optional<Dim> size = broadcast_sizes(x, y);
    if (!size) {
      fail<InputError>("shapes {} and {} do not broadcast, for {} and {} differ and neither is 1",
                       text(a), text(b), x.text(), y.text());
    }
    shape[shape.size() - back] = *size;
  }
  return shape;
}

Value broadcast_to(Value x, const Dims& shape) {
  if (known_equal(x.shape(), shape)) return x;
  const int lead = length(shape) - x.rank();
  View view{std::vector<View::Axis>(shape.size()), Dims(x.rank())};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = x.size(axis);
    if (lead >= 0 && !known_equal(size, 1) && size == shape[lead + axis]) {
      view.axes[lead + axis] = {axis, 1};
    } else if (lead < 0 || size != 1) {
      fail<InputError>("shape {} does not broadcast to {}", text(x.shape()), text(shape));
    }
  }
  return apply_view(x, std::move(view), shape);
}

Values broadcast_together(const Values& values) {
  Dims shape;
  for (const Value value : values) shape = broadcast_shapes(shape, value.shape());
  return map_to_vector(values, [&](Value value) { return broadcast_to(value, shape); });
}

Value transpose(Value x, const std::vector<int>& order) {
  View view = identity_view(x.rank());
  view.axes = permuted(view.axes, order);
  return apply_view(x, std::move(view), permuted(x.shape(), order));
}

Value move_axis(Value x, int from, int to) {
  std::vector<int> order = integers(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value slice(Value x, int axis, Dim start, Dim count, Dim step) {
  View view = identity_view(x.rank());
  view.starts[axis] = start;
  view.axes[axis].step = step;
  Dims shape = x.shape();
  shape[axis] = count;
  return apply_view(x, std::move(view), std::move(shape));
}

Value crop(Value x, const Dims& starts, const Dims& shape) {
  return apply_view(x, {identity_view(x.rank()).axes, starts}, shape);
}

Value reverse(Value x, int axis) { return slice(x, axis, x.size(axis) - 1, x.size(axis), -1); }

Value pick(Value x, int axis, Dim position) { return squeeze(slice(x, axis, position, 1), {axis}); }

Value windows(Value x, int axis, Dim count, Dim stride, Dim size, Dim dilation) {
  View view = identity_view(x.rank());
  view.axes[axis].step = dilation;
  view.axes.insert(view.axes.begin() + axis, {axis, stride});
  Dims shape = x.shape();
  shape[axis] = size;
  shape.insert(shape.begin() + axis, count);
  return apply_view(x, std::move(view), std::move(shape));
}

Value reshape(Value x, Dims shape) {
  if (product(shape) != x.size()) {
    fail<InputError>("cannot reshape {}, of {} elements, to {}, of {}", text(x.shape()),
                     x.size().text(), text(shape), product(shape).text());
  }
  return x.builder().add(Reshape{}, x.type(), std::move(shape), {x});
}

Value merge_axes(Value x, int begin, int end) {
  Dims shape = sizes_of(x.shape(), 0, begin);
  shape.push_back(product(sizes_of(x.shape(), begin, end)));
  return reshape(x, concatenated(shape, sizes_of(x.shape(), end, x.rank())));
}

Value split_axis(Value x, int axis, const Dims& sizes) {
  const Dims leading = concatenated(sizes_of(x.shape(), 0, axis), sizes);
  return reshape(x, concatenated(leading, sizes_of(x.shape(), axis + 1, x.rank())));
}

Value squeeze(Value x, AxisSet axes) {
  View view{{}, Dims(x.rank())};
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.has(axis)) continue;
    view.axes.push_back({axis, 1});
    shape.push_back(x.size(axis));
  }
  return apply_view(x, std::move(view), std::move(shape));
}

Value unsqueeze(Value x, const std::vector<int>& axes) {
  const int rank = x.rank() + length(axes);
  View view{std::vector<View::Axis>(rank), Dims(x.rank())};
  Dims shape(rank, 1);
  for (int axis = 0, source = 0; axis < rank; ++axis) {
    if (contains(axes, axis)) continue;
    shape[axis] = x.size(source);
    view.axes[axis] = {source++, 1};
  }
  return apply_view(x, std::move(view), std::move(shape));
}

Value along_axis(Value vector, int axis, int rank) {
  return unsqueeze(vector, concatenated(integers(0, axis), integers(axis + 1, rank)));
}

Value concat(const Values& pieces, int axis) {
  const Value first = pieces[0];
  Dims shape = first.shape();
  shape[axis] = 0;
  for (const Value piece : pieces) {
    bool agrees = piece.rank() == first.rank();
    for (int other = 0; agrees && other < first.rank(); ++other) {
      agrees = other == axis || piece.size(other) == first.size(other);
    }
    if (!agrees) {
      fail<InputError>("cannot join shapes {} and {} along axis {}; the other sizes must agree",
                       text(first.shape()), text(piece.shape()), axis);
    }
    shape[axis] += piece.size(axis);
  }
  return first.builder().add(Concat{axis}, first.type(), std::move(shape), pieces);
}

Value stack(const Values& pieces, int axis) {
  return concat(map_to_vector(pieces, [&](Value piece) { return unsqueeze(piece, {axis}); }), axis);
}

Value pad(Value x, const Dims& before, const Dims& after, Value fill) {
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] += before[axis] + after[axis];
    if (shape[axis] < 0) {
      fail<InputError>("pads of {} and {} remove more than the {} elements of axis {}",
                       before[axis].text(), after[axis].text(), x.size(axis).text(), axis);
    }
  }
  return x.builder().add(Pad{before}, x.type(), std::move(shape), {x, fill});
}

Value pad_axis(Value x, int axis, Dim before, Dim after, std::optional<Value> fill) {
  Dims befores(x.rank());
  Dims afters(x.rank());
  befores[axis] = before;
  afters[axis] = after;
  return pad(x, befores, afters, fill ? *fill : x.builder().real(x.type(), 0));
}

Value repeat(Value x, int axis, Dim times) {
  Dims shape = x.shape();
  shape.insert(shape.begin() + axis + 1, times);
  return merge_axes(broadcast_to(unsqueeze(x, {axis + 1}), shape), axis, axis + 2);
}

Value compact(Value x) { return x.builder().add(Copy{}, x.type(), x.shape(), {x}); }

Value compact_but_for_broadcasts(Value x, int axes) {
  Dims core = x.shape();
  for (int axis = 0; axis < axes; ++axis) {
    if (is_broadcast(x.node(), axis)) core[axis] = 1;
  }
  return broadcast_to(compact(crop(x, Dims(core.size()), core)), x.shape());
}

std::vector<Regrouping> regroupings(const Dims& from, const Dims& to) {
  const Dims from_strides = dense_strides(from);
  const Dims to_strides = dense_strides(to);
  std::vector<Regrouping> runs;
  Regrouping run{.from_end = length(from), .to_end = length(to)};
  for (int i = length(from) - 1; i > 0; --i) {
    for (int j = run.to_end - 1; j > 0; --j) {
      if (!known_equal(from_strides[i - 1], to_strides[j - 1])) continue;
      runs.push_back({i, run.from_end, j, run.to_end});
      run = {.from_end = i, .to_end = j};
      break;
    }
  }
  runs.push_back(run);
  return runs;
}

View compose(const View& inner, const View& outer) {
  View view{{}, inner.starts};
  for (size_t middle = 0; middle < inner.axes.size(); ++middle) {
    const auto [source, step] = inner.axes[middle];
    if (source != View::kBroadcast) view.starts[source] += outer.starts[middle] * step;
  }
  for (const auto [middle, step] : outer.axes) {
    const View::Axis walk = middle == View::kBroadcast ? View::Axis{} : inner.axes[middle];
    view.axes.push_back({walk.source, walk.step * step});
  }
  return view;
}

Value operand_in_view(Value x, int index) {
  if (!x.node().is<View, Reshape>()) return x.operand(index);
  const Value inner = operand_in_view(x.operand(0), index);
  if (const auto view = x.node().is<Reshape>() ? as_view(inner.node(), x.shape()) : std::nullopt)
    return apply_view(inner, *view, x.shape());
  return x.builder().add(x.node().primitive, inner.type(), x.shape(), {inner});
}

bool is_broadcast(const Node& node, int axis) {
  const auto* view = node.as<View>();
  return (view != nullptr && view->axes[axis].source == View::kBroadcast) ||
         known_equal(node.shape[axis], 1) || uniform_value(node);
}

std::optional<std::vector<int>> as_transpose(const Node& node) {
  const auto* view = node.as<View>();
  if (view == nullptr || node.operand(0).rank() != node.rank()) return std::nullopt;
  const Dims& from = node.operand(0).shape;
  std::vector<int> order;
  int next_unit = 0;
  for (int axis = 0; axis < node.rank(); ++axis) {
    auto [source, step] = view->axes[axis];
    // Axes of size 1 are alike, and are taken in order.
    if (source == View::kBroadcast) {
      while (next_unit < node.rank() && !known_equal(from[next_unit], 1)) ++next_unit;
      source = next_unit++;
      step = 1;
    }
    if (source >= node.rank() || contains(order, source) || !known_equal(step, 1) ||
        !known_equal(from[source], node.shape[axis])) {
      return std::nullopt;
    }
    order.push_back(source);
  }
  return order;
}

std::vector<int> inverse(const std::vector<int>& order) {
  std::vector<int> positions(order.size());
  for (int axis = 0; axis < length(order); ++axis) positions[order[axis]] = axis;
  return positions;
}

}  // namespace onnxfuse::ir
