#pragma once

#include <array>
#include <vector>

#include "ir/scalar.h"

namespace onnxfuse::compiler {

using ir::Dim;
using ir::Dims;

/// In place of the position of an instruction, an access or the like, where there is none.
inline constexpr int kNone = -1;

/// One step of a kernel's scalar program. Its result is named by its position.
struct Instruction {
  enum class Kind : uint8_t {
    Constant,  // `value`, which may be known only when sizes are.
    Index,     // The offset of `access` itself.
    Load,      // Operands, both optional: a further offset, and a condition without which it is 0.
    Store,     // The first operand, narrowed to the type of `access`. The others are a load's.
    Map,       // `op`. A check has an optional third operand, without which it cannot fault.
    Narrow,    // Rounds or wraps the operand to `stored`.
    Reduce,    // Over all the reduced axes, starting from `value`. Positions count in row-major
               // order.
  };

  Kind kind;
  DType type;  // A compute type; bools are int32.
  std::array<int, 3> operands{kNone, kNone, kNone};
  ir::Op op{};
  ir::Reducer reducer{};
  DType stored{};
  int access = kNone;
  ir::Scalar value;
  bool is_approximate = false;  // Whether the result needs only the accuracy of a half type.
  int origin = kNone;           // To blame for a fault.

  bool is(ir::Op expected) const { return kind == Kind::Map && op == expected; }

  /// Whether it is a store that leaves in one element the `reducer` of that and of all its values.
  /// Only an epilogue has these, and only for a least or a greatest, which no order can change.
  bool stores_extreme() const { return kind == Kind::Store && reducer != ir::Reducer{}; }

  /// Of a load or a store.
  int further_offset() const { return operands[kind == Kind::Store ? 1 : 0]; }
  int condition() const { return operands[kind == Kind::Store ? 2 : 1]; }
};

/// An affine walk through a buffer, in elements.
struct Access {
  static constexpr int kNoBuffer = -1;     // For an `Index`.
  static constexpr int kAccumulator = -2;  // The products of the call that the kernel is part of.

  int buffer;
  DType type;
  Dim offset;
  Dims strides;  // For each axis of the kernel.

  /// Each stride times its extent. A back end must do no arithmetic on Dims, for their tape is
  /// shared by then.
  Dims spans;
};

/// An iteration space, and a program that runs at each point of it. A reduction's result is there
/// for the instructions that follow. A store that walks no reduced axis happens once for all of
/// them.
struct Kernel {
  struct Axis {
    Dim extent;
    bool is_reduced = false;
  };

  std::vector<Axis> axes;
  std::vector<Access> accesses;
  std::vector<Instruction> code;

  bool has_reduction() const;
  const Access& access_of(int instruction) const { return accesses[code[instruction].access]; }

  /// A kept one. `stride_of` is given each access as it was before.
  void insert_axis(int position, Dim extent, auto stride_of) {
    axes.insert(axes.begin() + position, {extent});
    for (Access& access : accesses)
      access.strides.insert(access.strides.begin() + position, stride_of(access));
  }
};

/// When each instruction can run. Pass `p` is one sweep over the reduced axes; it follows `p`
/// rounds of reductions, and does those of the next round.
struct ReductionPasses {
  explicit ReductionPasses(const Kernel& kernel);

  /// The instructions that `roots` need, in order, without looking behind those that `is_known`.
  template <typename IsKnown>
  static std::vector<int> needed_by(const Kernel& kernel, const std::vector<int>& roots,
                                    IsKnown is_known) {
    std::vector<bool> is_needed(kernel.code.size());
    for (const int root : roots) is_needed[root] = true;
    std::vector<int> needed;
    for (int i = static_cast<int>(kernel.code.size()) - 1; i >= 0; --i) {
      if (!is_needed[i] || is_known(i)) continue;
      needed.insert(needed.begin(), i);
      for (const int operand : kernel.code[i].operands) {
        if (operand != kNone) is_needed[operand] = true;
      }
    }
    return needed;
  }

  /// For each instruction, the rounds of reductions that its result waits for.
  std::vector<int> round;

  /// For each instruction, whether it differs along the reduced axes. A reduction does not.
  std::vector<bool> sweeps;

  /// For each pass, the reductions and the sweeping stores that it does.
  std::vector<std::vector<int>> roots;

  int count() const { return static_cast<int>(roots.size()); }
};

/// The first operand of `value`, if that is `op` and its other operands are these constants; else,
/// or if `value` is, `kNone`.
int operand_beside(const Kernel& kernel, int value, ir::Op op,
                   std::initializer_list<double> constants);

/// Equal for kernels of one plan that differ at most in which buffers they use.
std::vector<int64_t> fingerprint(const Kernel& kernel);

/// Drops dead instructions and unused accesses.
void remove_dead_code(Kernel& kernel);

/// Does that, drops axes of size 1, and merges the axes that every access walks as one.
void tidy(Kernel& kernel);

}  // namespace onnxfuse::compiler
