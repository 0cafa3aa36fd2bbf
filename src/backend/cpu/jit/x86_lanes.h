// The arithmetic of a fused loop's steps, in AVX2 or AVX-512.
#pragma once

#ifdef __x86_64__
#include <xbyak/xbyak.h>

#include <map>

#include "backend/cpu/jit/fused_loop.h"

namespace onnxfuse::backend::cpu {

/// Each function leaves its result in `out_`, which only for a multiply-add may be an operand.
/// An operand is a register or a whole vector in memory.
class LaneAssembler : public Xbyak::CodeGenerator {
 protected:
  using Operand = Xbyak::Operand;

  LaneAssembler(size_t most_bytes, bool has_avx512)
      : CodeGenerator(most_bytes, Xbyak::DontSetProtectRWE), has_avx512_(has_avx512) {}

  Xbyak::Ymm vector(int index) const { return has_avx512_ ? Xbyak::Zmm(index) : Xbyak::Ymm(index); }

  void load(DType type, const Xbyak::Address& from);
  /// Uses `out_` as it likes.
  void store(DType type, const Operand& x, const Xbyak::Address& to);
  /// The same for two or four bytes, past the caches. The address is aligned.
  void stream(DType type, const Operand& x, const Xbyak::Address& to);
  void narrow(DType type, const Operand& x);
  void saturate(DType type, const Operand& x);
  void map_floats(ir::Op op, const Operand& a, const Operand& b, const Operand& c);
  void map_integers(ir::Op op, const Operand& a, const Operand& b);
  void select(const Operand& condition, const Operand& a, const Operand& b);
  /// But for shifts, whose count is a number, and requirements.
  void apply(LaneOp op, const Operand& a, const Operand& b, const Operand& c);
  void shift(LaneOp op, const Operand& x, uint8_t count);
  /// Sets bits of `flags` unless all of the mask is set. Uses `eax`.
  void require(const Operand& mask, const Xbyak::Address& flags);

  /// Stores the sum of its lanes. Uses the first two vector registers.
  void store_sum(const Operand& x, const Xbyak::Address& to);

  Xbyak::Ymm in_register(const Operand& x, const Xbyak::Ymm& otherwise);
  Xbyak::Address constant(uint32_t bits) { return pattern(bits * 0x1'0000'0001U); }
  /// Follows the code.
  void write_constants();

  bool has_avx512_;
  Xbyak::Ymm out_;
  Xbyak::Ymm spare_;

 private:
  enum Predicate : uint8_t { kEqual = 0, kIsNan = 3, kIsNumber = 7, kLess = 17, kLessEqual = 18 };

  Xbyak::Address real(double value);
  Xbyak::Address pattern(uint64_t bits);

  /// All ones in `spare_` where the predicate holds.
  void compare(Predicate predicate, const Operand& a, const Operand& b);
  void compare_integers(bool is_equality, const Operand& a, const Operand& b);
  void replace_where_nan(const Operand& x, const Operand& replacement);
  void multiply_add(const Operand& a, const Operand& b, const Operand& c);
  void round(uint8_t mode, const Operand& x);
  void truncate(const Operand& x);
  /// Gives the part of `out_` that holds them.
  Xbyak::Xmm pack_halves(DType type, const Operand& x);
  /// In the upper half of each lane.
  void round_to_bfloat16(const Operand& x);

  std::map<uint64_t, Xbyak::Label> constants_;
};

}  // namespace onnxfuse::backend::cpu
#endif
