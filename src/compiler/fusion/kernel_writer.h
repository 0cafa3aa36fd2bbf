#pragma once

#include <map>

#include "compiler/plan/kernel.h"

namespace onnxfuse::compiler {

/// An integer as a function of a kernel's position: affine in its axes, plus perhaps the result of
/// an instruction.
struct Affine {
  Dim offset;
  Dims strides;
  int extra = kNone;

  void append_key(std::vector<int64_t>& key) const;
};

/// Thrown to ask for the kernel to be written again with one axis as two, which makes an index
/// affine that would otherwise need a division.
struct AxisSplit {
  int axis;
  Dim outer;
  Dim inner;
};

/// Appends instructions to a kernel, sharing equal ones, and does arithmetic on indices.
class KernelWriter {
 public:
  /// If it `keeps_axes`, none is split, merged or dropped.
  explicit KernelWriter(std::vector<Kernel::Axis> axes, bool keeps_axes = false)
      : kernel_{.axes = std::move(axes)}, keeps_axes_(keeps_axes) {}

  int emit(Instruction instruction);
  const Instruction& operator[](int instruction) const { return kernel_.code[instruction]; }

  int constant(DType type, ir::Scalar value);

  /// The type of the result is that of the last operand, or int32 for a comparison.
  int map(ir::Op op, int a, int b = kNone, int c = kNone);
  int convert(int value, DType type);

  /// Rounds or wraps, unless the value is plainly exact in `stored` already.
  int narrow(int value, DType stored);

  /// The conjunction of two conditions, either of which may be absent.
  int both(int a, int b);

  int load(int buffer, DType type, const Affine& address, int condition);
  void store(int buffer, DType type, const Affine& address, int value);

  Affine fixed(Dim value) const { return {value, Dims(kernel_.axes.size())}; }
  Affine computed(int instruction) const { return {0, Dims(kernel_.axes.size()), instruction}; }

  /// The row-major position among all the axes, or among those that are not reduced.
  Affine position(bool with_reduced_axes) const;

  /// `a + scale * b`.
  Affine add(Affine a, const Affine& b, Dim scale = 1);

  /// The quotient and the remainder, for an `a` that is not negative wherever it matters.
  std::pair<Affine, Affine> divide(const Affine& a, Dim divisor);

  /// `a` as an int64 instruction.
  int value_of(const Affine& a);

  Kernel finish() &&;

 private:
  int access(int buffer, DType type, const Affine& address);
  std::optional<std::pair<Affine, Affine>> divide_exactly(const Affine& a, Dim divisor) const;
  void request_split(const Affine& a, Dim divisor) const;

  Kernel kernel_;
  bool keeps_axes_;
  std::map<std::vector<int64_t>, int> instructions_;
  std::map<std::vector<int64_t>, int> accesses_;
};

}  // namespace onnxfuse::compiler
