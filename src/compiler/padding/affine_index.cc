#include "compiler/padding/affine_index.h"

#include "core/fail.h"
#include "core/util.h"
#include "ir/evaluate.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Dim;
using ir::Dims;
using ir::Node;
using ir::Op;

/// A function of the coordinates of one gather.
struct Affine {
  Dims slopes;
  Dim offset;

  bool is_constant() const { return known_equal(slopes, Dims(slopes.size())); }

  void add(const Affine& other, Dim factor) {
    for (size_t axis = 0; axis < slopes.size(); ++axis) slopes[axis] += other.slopes[axis] * factor;
    offset += other.offset * factor;
  }
};

using Place = std::vector<Affine>;  // One for each axis of a node.

class IndexReader {
 public:
  explicit IndexReader(const Dims& shape) : shape_(shape) {}

  Affine constant(Dim value) const { return {Dims(shape_.size()), value}; }

  Place own_place() const {
    Place place(shape_.size(), constant(0));
    for (size_t axis = 0; axis < place.size(); ++axis)
      place[axis].slopes[axis] = known_equal(shape_[axis], 1) ? 0 : 1;
    return place;
  }

  Affine flattened(const Place& place, const Dims& shape) const {
    Affine flat = constant(0);
    for (int axis = 0; const Dim stride : ir::dense_strides(shape)) flat.add(place[axis++], stride);
    return flat;
  }

  std::optional<Affine> read(const Node& node, const Place& place) {
    if (--visits_left_ < 0 || node.type != DType::Int64) return std::nullopt;
    if (const std::optional<ir::Scalar> value = uniform_value(node)) return constant(*value);
    if (node.is<ir::Iota>()) return place[0];
    if (node.is<ir::Literal, ir::Constant>()) return fit(node, flattened(place, node.shape));
    if (const auto* view = node.as<ir::View>()) return read_view(node, *view, place);
    if (const auto* concat = node.as<ir::Concat>()) return read_piece(node, concat->axis, place);
    return node.is<ir::Map>() ? read_map(node, place) : std::nullopt;
  }

 private:
  std::optional<Affine> read_view(const Node& node, const ir::View& view, const Place& place) {
    Place inner = map_to_vector(view.starts, [&](Dim start) { return constant(start); });
    for (int axis = 0; const auto& [source, step] : view.axes) {
      if (source != ir::View::kBroadcast) inner[source].add(place[axis], step);
      ++axis;
    }
    return read(node.operand(0), inner);
  }

  std::optional<Affine> read_piece(const Node& node, int axis, Place place) {
    if (!place[axis].is_constant()) return std::nullopt;
    Dim& at = place[axis].offset;
    for (const Node* piece : node.operands) {
      if (at.lowest() >= 0 && known_less(at, piece->shape[axis])) return read(*piece, place);
      at = at - piece->shape[axis];
    }
    return std::nullopt;
  }

  std::optional<Affine> read_map(const Node& node, const Place& place) {
    std::optional<Affine> a = read(node.operand(0), place);
    std::optional<Affine> b = a ? read(*node.operands.back(), place) : std::nullopt;
    if (!b) return std::nullopt;
    if (is_check(node.as<ir::Map>()->op)) {
      const auto is_natural = [](Dim term) { return term.lowest() >= 0; };
      return std::ranges::all_of(a->slopes, is_natural) && is_natural(a->offset) ? a : std::nullopt;
    }
    if (node.is(Op::Add) || node.is(Op::Sub)) {
      a->add(*b, node.is(Op::Add) ? 1 : -1);
      return a;
    }
    if (!a->is_constant()) std::swap(a, b);
    if (!node.is(Op::Mul) || !a->is_constant()) return std::nullopt;
    Affine product = constant(0);
    product.add(*b, a->offset);
    return product;
  }

  // With static sizes, the arithmetic has been done already.
  std::optional<Affine> fit(const Node& table, const Affine& flat) const {
    constexpr double kMostElements = 1 << 20;
    const auto is_known = [](Dim size) { return size.known().has_value(); };
    std::vector<int> axes = integers(0, length(shape_));
    std::erase_if(axes, [&](int axis) { return known_equal(flat.slopes[axis], 0); });
    const Dims sizes = ir::permuted(shape_, axes);
    if (!std::ranges::all_of(concatenated(concatenated(sizes, flat.slopes), {flat.offset}),
                             is_known) ||
        std::max(ir::estimate(table.shape), ir::estimate(sizes)) > kMostElements)
      return std::nullopt;
    const ir::Elements elements = table.is<ir::Literal>()
                                      ? table.as<ir::Literal>()->elements
                                      : ir::elements_of(table.as<ir::Constant>()->weight->tensor());
    Affine line = constant(elements[*flat.offset.known()]);
    for (const int axis : axes)
      line.slopes[axis] = elements[*(flat.offset + flat.slopes[axis]).known()] - line.offset;
    for (int64_t point = 0, count = *product(sizes).known(); point < count; ++point) {
      Dim at = flat.offset;
      Dim expected = line.offset;
      for (int64_t rest = point; const int axis : axes) {
        const int64_t size = *shape_[axis].known();
        const int64_t steps = std::exchange(rest, rest / size) % size;
        at += flat.slopes[axis] * steps;
        expected += line.slopes[axis] * steps;
      }
      if (!known_equal(elements[*at.known()], expected)) return std::nullopt;
    }
    return line;
  }

  const Dims& shape_;
  int visits_left_ = 200;
};

}  // namespace

std::optional<Dims> strides_of_gather(const Node& gather) {
  IndexReader reader(gather.shape);
  Place source;
  try {
    for (const Node* index : std::span(gather.operands).subspan(1)) {
      const std::optional<Affine> line = reader.read(*index, reader.own_place());
      if (!line) return std::nullopt;
      source.push_back(*line);
    }
    const Affine flat = reader.flattened(source, gather.operand(0).shape);
    return known_equal(flat.offset, 0) ? std::optional(flat.slopes) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // The arithmetic overflows, which the run itself may do.
  }
}

}  // namespace onnxfuse::compiler
