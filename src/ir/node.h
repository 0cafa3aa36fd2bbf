// The primitives, in terms of which every operator is written.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <tuple>
#include <variant>
#include <vector>

#include "core/weight.h"
#include "ir/scalar.h"
#include "platform/digest.h"

namespace onnxfuse::ir {

struct Program;

class AxisSet {
 public:
  static constexpr int kCapacity = 64;

  AxisSet() = default;
  AxisSet(std::initializer_list<int> axes) : AxisSet(std::vector(axes)) {}
  AxisSet(const std::vector<int>& axes) {
    for (const int axis : axes) add(axis);
  }

  void add(int axis) { bits_ |= uint64_t{1} << axis; }
  bool has(int axis) const { return (bits_ >> axis & 1) != 0; }
  bool empty() const { return bits_ == 0; }
  auto fields() const { return std::tie(bits_); }

 private:
  uint64_t bits_ = 0;
};

// Each primitive lists its `fields`, from which its digest is made.

/// A tensor given at run time.
struct Input {
  int index;
  Dims strides;
  auto fields() const { return std::tie(index, strides); }
};

/// A small tensor that is known while tracing, in row-major order.
struct Literal {
  std::vector<Scalar> elements;
  auto fields() const { return std::tie(elements); }
};

struct Constant {
  WeightPtr weight;
  auto fields() const { return std::tuple(weight->id()); }
};

/// The int64 vector 0, 1, 2 and so on.
struct Iota {
  static auto fields() { return std::tuple(); }
};

/// A scalar operation at each position of operands that have the result's shape.
struct Map {
  Op op;
  bool is_approximate = false;  // Whether the accuracy of a half type is enough, whatever the type.
  auto fields() const { return std::tie(op, is_approximate); }
};

/// Any mix of transposing, slicing, broadcasting and sliding windows. Each axis of the operand is
/// read at its start, plus `step` times the position on each result axis that has it as `source`.
struct View {
  static constexpr int kBroadcast = -1;
  struct Axis {
    int source = kBroadcast;
    Dim step;
    auto fields() const { return std::tie(source, step); }
  };

  std::vector<Axis> axes;
  Dims starts;
  auto fields() const { return std::tie(axes, starts); }
};

/// The same elements in the same row-major order.
struct Reshape {
  static auto fields() { return std::tuple(); }
};

struct Concat {
  int axis;
  auto fields() const { return std::tie(axis); }
};

/// The first operand, placed at `before` in a field of the second, a scalar. May also crop.
struct Pad {
  Dims before;
  auto fields() const { return std::tie(before); }
};

/// Reads the first operand at the positions that the others give: one int64 tensor of the result's
/// shape for each of its axes. They are in range.
struct Gather {
  static auto fields() { return std::tuple(); }
};

/// Reduced axes keep a size of 1. An arg-reduction has one, which is not empty.
struct Reduce {
  Reducer reducer;
  AxisSet axes;
  auto fields() const { return std::tie(reducer, axes); }
};

/// From data [n, width], rows [m] and updates [m, width]: the data after each update, in order,
/// has replaced or been combined with its row. A negative row is skipped; the rest are in range.
struct Scatter {
  std::optional<Op> combine;
  bool rows_are_unique = false;
  /// Whether the data is an input, and the result an output, that a run gives the same memory.
  bool is_in_place = false;
  auto fields() const {
    return std::tuple(combine.value_or(Op::Select), rows_are_unique, is_in_place);
  }
};

/// Running sums or products along the middle axis of [outer, n, inner], in a compute type.
struct Scan {
  Reducer reducer;
  auto fields() const { return std::tie(reducer); }
};

/// From [rows, n], the positions [rows, k] of each row's first k elements in a stable order. NaN
/// counts as greatest.
struct Sort {
  bool descending;
  auto fields() const { return std::tie(descending); }
};

/// From bools [n], and int64 [n / kBlock + 1], which counts those that are true before each block:
/// the positions of the first that are true. Zeros follow if there are too few.
struct Find {
  static constexpr int64_t kBlock = 1024;
  static auto fields() { return std::tuple(); }
};

/// Which boxes a greedy choice keeps, as bools [n]. From float32 [n, 4], each box's least and then
/// greatest coordinates; int64 [lists + 1], where each list of them starts; a float32 threshold;
/// and an int64 limit. A box is kept if its list has fewer than the limit so far, and none of
/// those has an intersection over union with it that is above the threshold.
struct Suppress {
  static auto fields() { return std::tuple(); }
};

/// Of each float32 or float64 matrix of [m, n, n], by elimination with partial pivoting.
struct Determinant {
  static auto fields() { return std::tuple(); }
};

/// Of quantised weights that an implementation has packed as int32 words. Each `block` of the depth
/// has its scale and, unless all have the same, its zero. On the CPU these come first, as float32,
/// and the block's codes follow, the first in the lowest bits. On the GPU they are a third operand.
struct Coding {
  static constexpr int kOwnZeros = -1;

  int bits = 0;  // Zero for weights that are not quantised.
  int64_t block = 0;
  int common_zero = kOwnZeros;

  /// If present, the float32 bits of what each code of four bits stands for. The zero is then 0.
  std::optional<std::array<int32_t, 16>> levels;

  int64_t header_words() const { return common_zero == kOwnZeros ? 2 : 1; }
  int64_t block_words() const { return header_words() + block * bits / 32; }

  auto fields() const { return std::tie(bits, block, common_zero, levels); }
  auto operator<=>(const Coding&) const = default;
};

// The next four are run by a row of the back end's table, which the compiler names as their
// `implementation`. From then on their operands are in whatever types that row has chosen.

/// [batch..., m, k] times [batch..., k, n], in a floating-point type; uint8 times int8, in
/// int32; or one kind of float8, in float32.
struct MatMul {
  enum class Accuracy : uint8_t {
    Usual,
    Exact,  // The floats stand for integers, so none may be rounded.
    Rough,  // The left operand may be quantised to bytes, by blocks.
  };

  Coding coding;  // Of the right operand.
  Accuracy accuracy = Accuracy::Usual;
  std::string_view implementation;
  auto fields() const { return std::tie(coding, accuracy, implementation); }
};

/// From rows [m, s, k], weights [groups, n, k] and int64 choices [m, s], which are in range, gives
/// [m, s, n]: each row times the transposed weights of the group that it has chosen.
struct GroupedMatMul {
  Coding coding;
  std::string_view implementation;
  auto fields() const { return std::tie(coding, implementation); }
};

/// From images [n, space..., c] and filters [m, window..., c / groups], gives [n, space..., m].
/// Like a matmul it may take uint8 times int8, in int32. A third operand is then the byte to pad
/// with.
struct Conv {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  Dims before;  // Zeros ahead of each spatial axis. The result's shape implies those behind.
  int64_t groups;
  bool is_exact = false;  // As for a `MatMul`.
  std::string_view implementation;
  auto fields() const {
    return std::tie(strides, dilations, before, groups, is_exact, implementation);
  }
};

/// softmax(scores) V, from Q [b, heads, s, d], K [b, kv_heads, t, d] and V [b, kv_heads, t, dv].
/// Gives [b, s, heads, dv], which is how the next layer wants it, or with `has_heads_first`
/// [b, heads, s, dv]. The scores are the products, scale * Q Kt, unless a program says more.
///
/// Each further operand is a program: a value that is never stored, for the call computes the
/// elements that it needs.
///
/// If it is `packed`, the arrays and the result have a batch of 1, along whose positions the real
/// batches lie end to end. Each attends to itself alone. The programs are as if each were padded.
struct Attention {
  enum class Role : uint8_t {
    Scores,        // float32 [b, heads, s, t], a function of `Products`.
    MaskedScores,  // Takes its place in the cells that are marked as masked.
    Marks,         // int32 [b, heads, cells of s, cells of t], of the two bits below.
    Lengths,       // int32 [b, 1, 1, 1]. Later keys and values are not read.
                   // If packed, [b, 1, 1, 2]: the length of the queries too, and where they start.
    Sinks,         // float32 [b, heads, s, 1]. One more score, whose value is zero.
  };

  /// A cell is a square of scores. One that is not visible may be left out.
  static constexpr int64_t kCellSize = 64;
  static constexpr int kVisible = 1;
  static constexpr int kMasked = 2;

  /// The rows that give zeros instead of NaN: those with no score above -inf, or any.
  enum class Zeroes : uint8_t { None, HiddenRows, UndefinedRows };

  static constexpr int kArrays = 3;

  double scale;  // Positive.
  Zeroes zeroes;
  bool has_heads_first;
  std::vector<Role> programs;
  std::string_view implementation;
  Dims packed;  // None, or the number of batches and the length that none exceeds.
  auto fields() const {
    return std::tie(scale, zeroes, has_heads_first, programs, implementation, packed);
  }
};

std::string_view name_of(Attention::Role role);

/// In a program of an attention, its products.
struct Products {
  static auto fields() { return std::tuple(); }
};

/// Runs `body` at least once. The operands are the first states, then the values that the body
/// captures. The body's inputs are the trip's number, then those; its outputs are the next states,
/// then slices to be stacked.
struct Loop {
  std::shared_ptr<const Program> body;
  Dim trips;
  int states;
  auto fields() const { return std::tuple(reinterpret_cast<uintptr_t>(body.get()), trips); }
};

/// A last state or a stack of slices, numbered as the outputs of the operand's body.
struct LoopResult {
  int index;
  auto fields() const { return std::tie(index); }
};

/// The operand, in memory of its own.
struct Copy {
  /// Nonzero for a copy into a particular place, which no other may stand in for.
  int destination = 0;

  /// The axes in the order in which they lie in memory. None means row-major.
  std::vector<int> order;
  auto fields() const { return std::tie(destination, order); }
};

using Primitive =
    std::variant<Input, Literal, Constant, Iota, Map, View, Reshape, Concat, Pad, Gather, Reduce,
                 Scatter, Scan, Sort, Find, Suppress, Determinant, MatMul, GroupedMatMul, Conv,
                 Attention, Products, Loop, LoopResult, Copy>;

struct Node {
  static constexpr int kNoOrigin = -1;

  Primitive primitive;
  DType type;
  Dims shape;
  std::vector<const Node*> operands;

  int id = 0;                // Its position in the program.
  int origin = kNoOrigin;    // The front end's number for the operator that it came from.
  bool is_constant = false;  // Whether it is the same on every run.
  Digest digest;             // For a constant, the same in every program of the process.

  template <typename P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }

  template <typename... P>
  bool is() const {
    return (std::holds_alternative<P>(primitive) || ...);
  }

  bool is(Op op) const { return is<Map>() && as<Map>()->op == op; }
  int rank() const { return static_cast<int>(shape.size()); }
  const Node& operand(int index) const { return *operands[index]; }
};

struct Program {
  std::deque<Node> nodes;  // Each after its operands.
  std::vector<const Node*> outputs;
  int inputs = 0;

  Program() = default;
  Program(Program&&) = default;
  Program& operator=(Program&&) = default;

  /// The nodes that the outputs depend on, in order.
  std::vector<const Node*> live_nodes() const;
};

/// The live nodes, as they are.
Program copy_of(const Program& program);

/// Covers the primitive, the type, the shape and the operands' digests.
Digest digest_of(const Node& node);

/// Those in the node's shape and primitive that are not static.
Dims dynamic_dims(const Node& node);

/// The value of a tensor that holds one and the same everywhere.
std::optional<Scalar> uniform_value(const Node& node);

/// Likewise, for a floating-point value that is the same on every run.
std::optional<double> uniform_real(const Node& node);

}  // namespace onnxfuse::ir
