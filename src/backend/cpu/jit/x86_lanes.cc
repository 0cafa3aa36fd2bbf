#include "backend/cpu/jit/x86_lanes.h"

#ifdef __x86_64__
#include <bit>

#include "core/element.h"

namespace onnxfuse::backend::cpu {

Xbyak::Address LaneAssembler::pattern(uint64_t bits) { return ptr[rip + constants_[bits]]; }

Xbyak::Address LaneAssembler::real(double value) {
  return constant(std::bit_cast<uint32_t>(static_cast<float>(value)));
}

void LaneAssembler::write_constants() {
  align(kVectorBytes);
  for (auto& [bits, label] : constants_) {
    L(label);
    for (int64_t written = 0; written < kVectorBytes; written += sizeof bits) dq(bits);
  }
}

Xbyak::Ymm LaneAssembler::in_register(const Operand& x, const Xbyak::Ymm& otherwise) {
  if (!x.isMEM()) return vector(x.getIdx());
  vmovups(otherwise, x);
  return otherwise;
}

void LaneAssembler::compare(Predicate predicate, const Operand& a, const Operand& b) {
  if (!has_avx512_) return vcmpps(spare_, in_register(a, spare_), b, predicate);
  vcmpps(k1, in_register(a, spare_), b, predicate);
  vpmovm2d(spare_, k1);
}

void LaneAssembler::compare_integers(bool is_equality, const Operand& a, const Operand& b) {
  const Xbyak::Ymm first = in_register(a, spare_);
  if (!has_avx512_) return is_equality ? vpcmpeqd(spare_, first, b) : vpcmpgtd(spare_, first, b);
  is_equality ? vpcmpeqd(k1, first, b) : vpcmpgtd(k1, first, b);
  vpmovm2d(spare_, k1);
}

void LaneAssembler::replace_where_nan(const Operand& x, const Operand& replacement) {
  if (has_avx512_) {
    vcmpps(k1, in_register(x, spare_), x, kIsNan);
    return vmovups(out_ | k1, replacement);
  }
  compare(kIsNan, x, x);
  vblendvps(out_, out_, replacement, spare_);
}

// Each form of the instruction overwrites one operand, and takes only its last from memory.
void LaneAssembler::multiply_add(const Operand& a, const Operand& b, const Operand& c) {
  const auto is_out = [&](const Operand& x) { return !x.isMEM() && x.getIdx() == out_.getIdx(); };
  if (!is_out(a) && (is_out(b) || (a.isMEM() && !b.isMEM()))) return multiply_add(b, a, c);
  if (is_out(a) && b.isMEM()) return vfmadd132ps(out_, in_register(c, spare_), b);
  if (is_out(a)) return vfmadd213ps(out_, vector(b.getIdx()), c);
  if (!is_out(c)) vmovups(out_, c);
  vfmadd231ps(out_, in_register(a, spare_), b);
}

void LaneAssembler::round(uint8_t mode, const Operand& x) {
  constexpr uint8_t kQuietly = 8;
  has_avx512_ ? vrndscaleps(out_, x, mode | kQuietly) : vroundps(out_, x, mode | kQuietly);
}

// The instruction gives the lowest integer for NaN and for whatever is too large.
void LaneAssembler::truncate(const Operand& x) {
  vcvttps2dq(out_, x);
  compare(kLessEqual, real(0x1p31), x);
  vxorps(out_, out_, spare_);
  compare(kIsNumber, x, x);
  vandps(out_, out_, spare_);
}

void LaneAssembler::round_to_bfloat16(const Operand& x) {
  vpsrld(out_, in_register(x, out_), 16);
  vandps(out_, out_, constant(1));
  vpaddd(out_, out_, constant(0x7FFF));
  vpaddd(out_, out_, x);
  replace_where_nan(x, constant(0x7FC0'0000));
}

void LaneAssembler::load(DType type, const Xbyak::Address& from) {
  if (size_of(type) == 4) return vmovups(out_, from);
  if (type == DType::Float16) return vcvtph2ps(out_, from);
  if (type == DType::Int8) return vpmovsxbd(out_, from);
  if (type == DType::Int16) return vpmovsxwd(out_, from);
  size_of(type) == 1 ? vpmovzxbd(out_, from) : vpmovzxwd(out_, from);
  if (type == DType::BFloat16) vpslld(out_, out_, 16);
  if (type == DType::Bool) vpminsd(out_, out_, constant(1));
}

Xbyak::Xmm LaneAssembler::pack_halves(DType type, const Operand& x) {
  const Xbyak::Xmm packed = has_avx512_ ? Xbyak::Ymm(out_.getIdx()) : Xbyak::Xmm(out_.getIdx());
  if (type == DType::BFloat16) round_to_bfloat16(x);
  if (type == DType::BFloat16 && has_avx512_) vpsrld(out_, out_, 16);
  const Xbyak::Ymm lanes = type == DType::BFloat16 ? out_ : in_register(x, out_);
  if (type == DType::Float16) {
    vcvtps2ph(packed, lanes, 0);
  } else if (has_avx512_) {
    vpmovdw(packed, lanes);
  } else {
    // AVX2 gathers the parts within each half of the vector, and then joins the halves.
    vpshufb(out_, lanes,
            pattern(type == DType::BFloat16 ? 0x0F0E0B0A'07060302 : 0x0D0C0908'05040100));
    vpermq(out_, out_, 0b10'00);
  }
  return packed;
}

void LaneAssembler::stream(DType type, const Operand& x, const Xbyak::Address& to) {
  size_of(type) == 2 ? vmovntps(to, pack_halves(type, x)) : vmovntps(to, in_register(x, out_));
}

void LaneAssembler::store(DType type, const Operand& x, const Xbyak::Address& to) {
  if (size_of(type) == 2) return vmovups(to, pack_halves(type, x));
  const Xbyak::Ymm lanes = in_register(x, out_);
  if (size_of(type) == 4) return vmovups(to, lanes);
  if (has_avx512_) return vpmovdb(to, lanes);

  const Xbyak::Xmm low(out_.getIdx());
  const Xbyak::Xmm high(spare_.getIdx());
  vpshufb(out_, lanes, constant(0x0C080400));
  vextracti128(high, out_, 1);
  vpunpckldq(low, low, high);
  vmovq(to, low);
}

void LaneAssembler::store_sum(const Operand& x, const Xbyak::Address& to) {
  vmovaps(vector(0), x);
  if (has_avx512_) {
    vextractf64x4(ymm1, zmm0, 1);
    vaddps(ymm0, ymm0, ymm1);
  }
  vextractf128(xmm1, ymm0, 1);
  vaddps(xmm0, xmm0, xmm1);
  vmovhlps(xmm1, xmm0, xmm0);
  vaddps(xmm0, xmm0, xmm1);
  vmovshdup(xmm1, xmm0);
  vaddss(xmm0, xmm0, xmm1);
  vmovss(to, xmm0);
}

void LaneAssembler::narrow(DType type, const Operand& x) {
  if (type == DType::Float16) {
    const Xbyak::Xmm half = has_avx512_ ? Xbyak::Ymm(out_.getIdx()) : Xbyak::Xmm(out_.getIdx());
    vcvtps2ph(half, in_register(x, out_), 0);
    return vcvtph2ps(out_, half);
  }
  if (type == DType::BFloat16) {
    round_to_bfloat16(x);
    return vandps(out_, out_, constant(0xFFFF'0000));
  }
  const auto dropped = static_cast<uint8_t>(32 - 8 * size_of(type));
  if (type != DType::Int8 && type != DType::Int16)
    return vandps(out_, in_register(x, out_), constant(~0U >> dropped));
  vpslld(out_, in_register(x, out_), dropped);
  vpsrad(out_, out_, dropped);
}

// A maximum gives its second operand for a NaN, which for the unsigned types is the 0 that is due.
void LaneAssembler::saturate(DType type, const Operand& x) {
  vmaxps(out_, in_register(x, out_), real(static_cast<double>(lowest_integer(type))));
  vminps(out_, out_, real(static_cast<double>(highest_integer(type))));
  vcvttps2dq(out_, out_);
  if (lowest_integer(type) != 0) replace_where_nan(x, constant(0));
}

void LaneAssembler::select(const Operand& condition, const Operand& a, const Operand& b) {
  if (has_avx512_) {
    vptestmd(k1, in_register(condition, spare_), condition);
    return vblendmps(out_ | k1, in_register(b, out_), a);
  }
  compare_integers(true, condition, constant(0));
  vblendvps(out_, in_register(a, out_), b, spare_);
}

void LaneAssembler::map_floats(ir::Op op, const Operand& a, const Operand& b, const Operand& c) {
  using enum ir::Op;
  const auto first = [&] { return in_register(a, spare_); };
  switch (op) {
    case Neg:
      return vxorps(out_, first(), constant(0x80000000));
    case Abs:
      return vandps(out_, first(), constant(0x7FFFFFFF));
    case Add:
      return vaddps(out_, first(), b);
    case Sub:
      return vsubps(out_, first(), b);
    case Mul:
      return vmulps(out_, first(), b);
    case Div:
      return vdivps(out_, first(), b);
    case Sqrt:
      return vsqrtps(out_, a);
    case Round:
      return round(0, a);
    case Floor:
      return round(1, a);
    case Ceil:
      return round(2, a);
    case Cast:
      return truncate(a);
    case MulAdd:
      return multiply_add(a, b, c);
    case Max:
    case Min:
      op == Max ? vmaxps(out_, first(), b) : vminps(out_, first(), b);
      return replace_where_nan(a, a);
    default:
      compare(op == Equal ? kEqual : op == Less ? kLess : kLessEqual, a, b);
      return vpsrld(out_, spare_, 31);
  }
}

void LaneAssembler::map_integers(ir::Op op, const Operand& a, const Operand& b) {
  using enum ir::Op;
  const auto first = [&] { return in_register(a, spare_); };
  switch (op) {
    case Neg:
      return vpsubd(out_, in_register(constant(0), spare_), a);
    case Abs:
      return vpabsd(out_, a);
    case Add:
      return vpaddd(out_, first(), b);
    case Sub:
      return vpsubd(out_, first(), b);
    case Mul:
      return vpmulld(out_, first(), b);
    case Max:
      return vpmaxsd(out_, first(), b);
    case Min:
      return vpminsd(out_, first(), b);
    case And:
      return vandps(out_, first(), b);
    case Or:
      return vorps(out_, first(), b);
    case Xor:
      return vxorps(out_, first(), b);
    case ShiftLeft:
      return vpsllvd(out_, first(), b);
    case ShiftRight:
      return vpsrlvd(out_, first(), b);
    case Cast:
      return vcvtdq2ps(out_, a);
    case LessEqual:
      compare_integers(false, a, b);
      return vpaddd(out_, spare_, constant(1));
    default:
      compare_integers(op == Equal, b, a);
      return vpsrld(out_, spare_, 31);
  }
}

void LaneAssembler::apply(LaneOp op, const Operand& a, const Operand& b, const Operand& c) {
  using enum LaneOp;
  const auto first = [&] { return in_register(a, spare_); };
  switch (op) {
    case Add:
      return vaddps(out_, first(), b);
    case Sub:
      return vsubps(out_, first(), b);
    case Mul:
      return vmulps(out_, first(), b);
    case Div:
      return vdivps(out_, first(), b);
    case MulAdd:
      return multiply_add(a, b, c);
    case Min:
      return vminps(out_, first(), b);
    case Max:
      return vmaxps(out_, first(), b);
    case Scale:
      return vscalefps(out_, first(), b);
    case Less:
    case Equal:
      if (!has_avx512_) return vcmpps(out_, first(), b, op == Less ? kLess : kEqual);
      vcmpps(k1, first(), b, op == Less ? kLess : kEqual);
      return vpmovm2d(out_, k1);
    case Choose:
      return has_avx512_ ? select(a, b, c) : vblendvps(out_, in_register(c, out_), b, first());
    case And:
      return vandps(out_, first(), b);
    case AndNot:
      return vandnps(out_, first(), b);
    case Or:
      return vorps(out_, first(), b);
    case Xor:
      return vxorps(out_, first(), b);
    case AddBits:
      return vpaddd(out_, first(), b);
    case SubBits:
      return vpsubd(out_, first(), b);
    default:
      return vcvtdq2ps(out_, a);
  }
}

void LaneAssembler::shift(LaneOp op, const Operand& x, uint8_t count) {
  const Xbyak::Ymm lanes = in_register(x, out_);
  op == LaneOp::ShiftLeft ? vpslld(out_, lanes, count) : vpsrad(out_, lanes, count);
}

void LaneAssembler::require(const Operand& mask, const Xbyak::Address& flags) {
  const Xbyak::Ymm lanes = in_register(mask, spare_);
  if (has_avx512_) {
    vptestnmd(k1, lanes, lanes);
    kmovw(eax, k1);
  } else {
    vmovmskps(eax, lanes);
    xor_(eax, 0xFF);
  }
  or_(flags, eax);
}

}  // namespace onnxfuse::backend::cpu
#endif
