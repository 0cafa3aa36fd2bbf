// What valid IR is.
#include "ir/verify.h"

#include "core/fail.h"
#include "core/util.h"
#include "ir/print.h"

namespace onnxfuse::ir {
namespace {

struct Violation {
  std::string rule;
};

void expect(bool holds, std::string_view rule) {
  if (!holds) throw Violation{std::string(rule)};
}

Shape todays(const Dims& dims) { return map_to_vector(dims, std::mem_fn(&Dim::today)); }

class Rules {
 public:
  explicit Rules(const Node& node) : node_(node), shape_(todays(node.shape)) {
    expect(std::ranges::all_of(shape_, [](int64_t size) { return size >= 0; }),
           "no size is negative");
  }

  void operator()(const Input& input) const {
    takes(0);
    expect(input.strides.size() == shape_.size(), "an input has a stride for each axis");
  }

  void operator()(const Literal& literal) const {
    takes(0);
    expect(std::ssize(literal.elements) == product_of(shape_), "a literal fills its shape");
  }

  void operator()(const Constant& constant) const {
    takes(0);
    expect(constant.weight->dtype() == node_.type && constant.weight->shape() == shape_,
           "a constant has its weight's type and shape");
  }

  void operator()(const Iota& /*iota*/) const {
    takes(0);
    expect(node_.type == DType::Int64 && shape_.size() == 1, "an iota is an int64 vector");
  }

  void operator()(const Map& map) const {
    takes(traits(map.op).operands);
    for (int i = 0; i < count(); ++i) expect(shape(i) == shape_, "a map's operands have its shape");
    if (map.op == Op::Cast) return;
    if (map.op == Op::Bitcast)
      return expect(size_of(type(0)) == size_of(node_.type), "a bitcast keeps the width");
    if (map.op == Op::Promote)
      return expect(is_float(type(0)) && is_float(node_.type), "only floats are promoted");
    if (is_comparison(map.op))
      return expect(type(0) == type(1) && node_.type == DType::Bool,
                    "a comparison takes one type to bools");
    if (map.op == Op::Select) expect(type(0) == DType::Bool, "a condition is bool");
    keeps_type(map.op == Op::Select ? 1 : 0, count());
  }

  void operator()(const View& view) const {
    takes(1);
    keeps_type(0, 1);
    const Shape source = shape(0);
    expect(view.axes.size() == shape_.size() && view.starts.size() == source.size(),
           "a view describes each axis of its result and of its operand");
    Shape lowest = todays(view.starts);
    Shape highest = lowest;
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      const auto [from, step] = view.axes[axis];
      if (from == View::kBroadcast) continue;
      expect(from >= 0 && from < length(source), "a view's axes come from its operand");
      (step.today() < 0 ? lowest : highest)[from] += step.today() * (shape_[axis] - 1);
    }
    for (size_t axis = 0; axis < source.size() && !contains(shape_, 0); ++axis)
      expect(lowest[axis] >= 0 && highest[axis] < source[axis], "a view stays within its operand");
  }

  void operator()(const Reshape& /*reshape*/) const {
    takes(1);
    keeps_type(0, 1);
    expect(product_of(shape(0)) == product_of(shape_), "a reshape keeps the number of elements");
  }

  void operator()(const Concat& concat) const {
    expect(count() > 0 && concat.axis >= 0 && concat.axis < node_.rank(),
           "a concat has pieces and an axis");
    keeps_type(0, count());
    int64_t total = 0;
    for (int i = 0; i < count(); ++i) {
      Shape piece = shape(i, node_.rank());
      total += std::exchange(piece[concat.axis], shape_[concat.axis]);
      expect(piece == shape_, "pieces differ only along the axis");
    }
    expect(total == shape_[concat.axis], "the pieces fill the axis");
  }

  void operator()(const Pad& pad) const {
    takes(2);
    keeps_type(0, 2);
    expect(shape(0).size() == shape_.size() && pad.before.size() == shape_.size(),
           "a pad keeps the rank");
    expect(shape(1).empty(), "a pad's fill is a scalar");
  }

  void operator()(const Gather& /*gather*/) const {
    expect(count() > 0, "a gather has a source");
    takes(1 + node_.operand(0).rank());
    keeps_type(0, 1);
    for (int i = 1; i < count(); ++i)
      expect(type(i) == DType::Int64 && shape(i) == shape_,
             "positions are int64, of the result's shape");
  }

  void operator()(const Reduce& reduce) const {
    takes(1);
    Shape kept = shape(0);
    for (int axis = 0; axis < length(kept); ++axis)
      kept[axis] = reduce.axes.has(axis) ? 1 : kept[axis];
    expect(kept == shape_, "reduced axes keep a size of 1");
    if (!is_arg(reduce.reducer)) return keeps_type(0, 1);
    expect(node_.type == DType::Int64, "an arg-reduction gives int64");
  }

  void operator()(const Scatter& /*scatter*/) const {
    takes(3);
    keeps_type(0, 1);
    keeps_type(2, 3);
    expect(shape(0, 2) == shape_ && shape(2) == Shape{shape(1, 1)[0], shape_[1]},
           "a scatter takes [n, width], [m] and [m, width]");
    expect(type(1) == DType::Int64, "a scatter's rows are int64");
  }

  void operator()(const Scan& /*scan*/) const {
    takes(1);
    keeps_type(0, 1);
    expect(shape(0, 3) == shape_, "a scan keeps its shape");
  }

  void operator()(const Sort& /*sort*/) const {
    takes(1);
    expect(node_.type == DType::Int64 && shape_.size() == 2 && shape(0, 2)[0] == shape_[0] &&
               shape(0)[1] >= shape_[1],
           "a sort gives int64 positions for part of each row");
  }

  void operator()(const Find& /*find*/) const {
    takes(2);
    expect(type(0) == DType::Bool && type(1) == DType::Int64 &&
               shape(1) == Shape{shape(0, 1)[0] / Find::kBlock + 1},
           "a find takes bools, and a count for each block of them");
    expect(node_.type == DType::Int64 && node_.rank() == 1, "a find gives a vector of int64");
  }

  void operator()(const Determinant& /*determinant*/) const {
    takes(1);
    keeps_type(0, 1);
    expect(shape_ == Shape{shape(0, 3)[0]} && shape(0)[1] == shape(0)[2],
           "a determinant gives a number for each square matrix");
  }

  void operator()(const Suppress& /*suppress*/) const {
    takes(4);
    expect(type(0) == DType::Float32 && type(1) == DType::Int64 && type(2) == DType::Float32 &&
               type(3) == DType::Int64 && shape(1, 1)[0] > 0 && shape(2).empty() &&
               shape(3).empty(),
           "a suppression takes boxes, the starts of their lists, a threshold and a limit");
    expect(node_.type == DType::Bool && node_.rank() == 1 && shape(0) == Shape{shape_[0], 4},
           "a suppression gives a bool for each box");
  }

  void operator()(const MatMul& matmul) const {
    takes(matmul.coding.bits != 0 && count() == 3 ? 3 : 2);
    expect(node_.rank() >= 2, "a matmul gives matrices");
    Shape left = shape(0, node_.rank());
    Shape right = shape(1, node_.rank());
    const int64_t depth = std::exchange(left.back(), shape_.back());
    const int64_t right_depth = std::exchange(right.end()[-2], shape_.end()[-2]);
    expect(left == shape_ && right == shape_,
           "a matmul's operands have its batch, rows and columns");
    const bool is_in_words = !is_float(type(1)) && !matmul.implementation.empty();
    expect(depth == right_depth || is_in_words, "a matmul's operands have one depth");
    // A row of the table chooses the types in which its kernel takes the operands.
    if (matmul.implementation.empty()) multiplies_floats_or_bytes();
  }

  void operator()(const GroupedMatMul& matmul) const {
    takes(3);
    const Shape rows = shape(0, 3);
    const Shape weights = shape(1, 3);
    expect(shape_ == Shape{rows[0], rows[1], weights[1]}, "a grouped matmul gives [m, s, n]");
    expect(rows[2] == weights[2] || matmul.coding.bits != 0, "a matmul's operands have one depth");
    expect(type(2) == DType::Int64 && shape(2) == Shape{rows[0], rows[1]},
           "each row has an int64 choice");
    if (matmul.implementation.empty()) keeps_type(0, 2);
  }

  void operator()(const Conv& conv) const {
    takes(is_float(node_.type) || (count() == 2 && !conv.implementation.empty()) ? 2 : 3);
    expect(
        count() == 2 || (kBytes.has(type(2)) && (shape(2).empty() || !conv.implementation.empty())),
        "bytes are padded with a byte");
    const size_t axes = conv.before.size();
    expect(
        conv.strides.size() == axes && conv.dilations.size() == axes && shape_.size() == axes + 2,
        "a convolution describes each spatial axis");
    const Shape image = shape(0, node_.rank());
    const Shape filters = shape(1, node_.rank());
    expect(image[0] == shape_[0] && filters[0] == shape_.back(),
           "a convolution gives a channel for each filter");
    const int64_t channels =
        filters.back() * (is_float(type(1)) ? 1 : size_of(type(1)) / size_of(type(0)));
    expect(channels * conv.groups == image.back() && filters[0] % conv.groups == 0,
           "groups divide the channels");
    if (conv.implementation.empty()) multiplies_floats_or_bytes();
  }

  void operator()(const Attention& attention) const {
    takes(Attention::kArrays + length(attention.programs));
    Shape q = shape(0, 4);
    Shape k = shape(1, 4);
    const Shape v = shape(2, 4);
    expect(k == Shape{q[0], v[1], v[2], q[3]} && v[0] == q[0],
           "keys suit the queries and the values");
    expect(k[1] == 0 || q[1] % k[1] == 0, "heads of queries share heads of keys evenly");
    const int heads = attention.has_heads_first ? 1 : 2;
    expect(shape_ == Shape{q[0], q[heads], q[3 - heads], v[3]},
           "an attention gives a value for each query");
    keeps_type(0, Attention::kArrays);

    using Role = Attention::Role;
    const Shape packed = todays(attention.packed);
    if (!packed.empty()) {
      expect(packed.size() == 2 && q[0] == 1 && q[2] == k[2] &&
                 contains(attention.programs, Role::Lengths),
             "packed queries and keys are one batch, with the extents of the real ones");
      q[0] = packed[0];
      q[2] = k[2] = packed[1];
    }
    const auto cells = [](int64_t size) { return ceil_div(size, Attention::kCellSize); };
    for (int i = Attention::kArrays; const Role role : attention.programs) {
      const Shape wanted = role == Role::Marks     ? Shape{q[0], q[1], cells(q[2]), cells(k[2])}
                           : role == Role::Lengths ? Shape{q[0], 1, 1, packed.empty() ? 1 : 2}
                           : role == Role::Sinks   ? Shape{q[0], q[1], q[2], 1}
                                                   : Shape{q[0], q[1], q[2], k[2]};
      const bool is_integer = role == Role::Marks || role == Role::Lengths;
      expect(shape(i) == wanted && type(i) == (is_integer ? DType::Int32 : DType::Float32),
             "a program has the type and shape of its role");
      ++i;
    }
    expect(contains(attention.programs, Role::Marks) ==
               contains(attention.programs, Role::MaskedScores),
           "marks and masked scores come together");
  }

  void operator()(const Products& /*products*/) const {
    takes(0);
    expect(node_.type == DType::Float32 && shape_.size() == 4, "products are float32 of rank 4");
  }

  void operator()(const Loop& loop) const {
    expect(count() >= loop.states && length(loop.body->outputs) >= loop.states,
           "a loop is given each state, and its body gives each back");
    if (const auto violation = find_violation(*loop.body))
      throw Violation{"in its body, " + *violation};
  }

  void operator()(const LoopResult& result) const {
    takes(1);
    const auto* loop = node_.operand(0).as<Loop>();
    expect(loop != nullptr && result.index < length(loop->body->outputs),
           "a result is one of a loop's");
    const Node& output = *loop->body->outputs[result.index];
    const Dims stacked = concatenated({loop->trips}, output.shape);
    expect(output.type == node_.type &&
               todays(result.index < loop->states ? output.shape : stacked) == shape_,
           "a result is a last state or a stack of slices");
  }

  void operator()(const Copy& copy) const {
    takes(1);
    keeps_type(0, 1);
    expect(shape(0) == shape_, "a copy keeps the shape");
    expect(copy.order.empty() || std::ranges::is_permutation(copy.order, integers(0, node_.rank())),
           "a copy's order has each axis once");
  }

 private:
  int count() const { return length(node_.operands); }
  DType type(int operand) const { return node_.operand(operand).type; }
  Shape shape(int operand) const { return todays(node_.operand(operand).shape); }

  Shape shape(int operand, int rank) const {
    expect(node_.operand(operand).rank() == rank,
           fmt::format("operand {} has rank {}", operand, rank));
    return shape(operand);
  }

  void takes(int operands) const {
    expect(count() == operands, fmt::format("it takes {} operands", operands));
  }

  void keeps_type(int begin, int end) const {
    for (int i = begin; i < end; ++i)
      expect(type(i) == node_.type, fmt::format("operand {} has the result's type", i));
  }

  void multiplies_floats_or_bytes() const {
    if (kTensorFloat8s.has(type(0)))
      return expect(type(1) == type(0) && node_.type == DType::Float32,
                    "a product of float8 has one kind of it, and gives float32");
    if (is_float(node_.type)) return keeps_type(0, 2);
    expect(type(0) == DType::UInt8 && type(1) == DType::Int8 && node_.type == DType::Int32,
           "an integer product is uint8 times int8, in int32");
  }

  const Node& node_;
  Shape shape_;
};

}  // namespace

std::optional<std::string> find_violation(const Program& program) {
  const auto is_own = [&](const Node* node, int before) {
    return node->id < before && &program.nodes[node->id] == node;
  };
  for (const Node& node : program.nodes) {
    for (const Node* operand : node.operands) {
      if (!is_own(operand, node.id)) return "an operand is not an earlier node of its program";
    }
  }
  for (const Node* output : program.outputs) {
    if (!is_own(output, length(program.nodes))) return "an output is not a node of its program";
  }
  for (int number = 0; const Node* node : program.live_nodes()) {
    try {
      std::visit(Rules(*node), node->primitive);
    } catch (const Violation& violation) {
      return fmt::format("%{} = {} breaks the rule that {}", number,
                         print_operation(node->primitive, node->type, ""), violation.rule);
    }
    ++number;
  }
  return std::nullopt;
}

}  // namespace onnxfuse::ir
