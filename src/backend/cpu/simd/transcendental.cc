#include "backend/cpu/simd/transcendental.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/transcendental.cc"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "backend/cpu/simd/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;
using Doubles = Vector<double>;

// Highway's float64 functions hold within a range, and the C library serves outside it.
template <Doubles (*kVector)(Tag<double>, Doubles), double (*kExact)(double)>
HWY_INLINE Doubles within(Doubles x, double low, double high) {
  const auto is_inside = hn::And(x > splat(x, low), x < splat(x, high));
  return patched(kVector({}, x), is_inside, x, kExact);
}

constexpr double kHuge = 1e150;
constexpr Tag<double> kDoubles;

Doubles exp64(Doubles x) { return within<hn::Exp, ::exp>(x, -700, 700); }
Doubles expm164(Doubles x) { return within<hn::Expm1, ::expm1>(x, -700, 700); }
Doubles log64(Doubles x) { return within<hn::Log, ::log>(x, 1e-300, HUGE_VAL); }
Doubles sin64(Doubles x) { return within<hn::Sin, ::sin>(x, -1000, 1000); }
Doubles cos64(Doubles x) { return within<hn::Cos, ::cos>(x, -1000, 1000); }
Doubles tan64(Doubles x) { return sin64(x) / cos64(x); }
Doubles asin64(Doubles x) { return within<hn::Asin, ::asin>(x, -1, 1); }
Doubles acos64(Doubles x) { return within<hn::Acos, ::acos>(x, -1, 1); }
Doubles atan64(Doubles x) { return within<hn::Atan, ::atan>(x, -kHuge, kHuge); }
Doubles sinh64(Doubles x) { return within<hn::Sinh, ::sinh>(x, -700, 700); }
Doubles tanh64(Doubles x) { return within<hn::Tanh, ::tanh>(x, -kHuge, kHuge); }
Doubles asinh64(Doubles x) { return within<hn::Asinh, ::asinh>(x, -kHuge, kHuge); }
Doubles acosh64(Doubles x) { return within<hn::Acosh, ::acosh>(x, 1, kHuge); }
Doubles atanh64(Doubles x) { return within<hn::Atanh, ::atanh>(x, -1, 1); }

Doubles cosh64(Doubles x) {
  const Doubles half = hn::Exp(kDoubles, x) * splat(x, 0.5);
  return patched(half + splat(x, 0.25) / half, hn::Abs(x) < splat(x, 700), x, ::cosh);
}

Doubles sigmoid64(Doubles x) {
  const Doubles e = exp64(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < hn::Zero(kDoubles), e, splat(x, 1)) / (splat(x, 1) + e);
}

Doubles softplus64(Doubles x) {
  const Doubles e = exp64(hn::Neg(hn::Abs(x)));
  return within<hn::Log1p, ::log1p>(e, 1e-300, 2) + hn::IfThenElseZero(x > hn::Zero(kDoubles), x);
}

using FewFloats = hn::Vec<hn::Rebind<float, Tag<double>>>;

// The rarer float32 functions go through float64, which leaves them correctly rounded or nearly.
template <Doubles (*kFunction)(Doubles)>
HWY_INLINE Floats through_doubles(Floats x) {
  const hn::Half<Tag<float>> half;
  const Doubles low = kFunction(hn::PromoteTo(kDoubles, hn::LowerHalf(half, x)));
  const Doubles high = kFunction(hn::PromoteTo(kDoubles, hn::UpperHalf(half, x)));
  return hn::Combine(Tag<float>(), hn::DemoteTo(half, high), hn::DemoteTo(half, low));
}

FewFloats few_powers(FewFloats base, FewFloats exponent) {
  const Doubles x = hn::PromoteTo(kDoubles, base);
  const Doubles y = hn::PromoteTo(kDoubles, exponent);
  const Doubles logarithm = hn::Log(kDoubles, x) * y;
  Doubles result = hn::Exp(kDoubles, logarithm);
  const auto is_plain = hn::And(hn::And(x > hn::Zero(kDoubles), x < splat(x, kHuge)),
                                hn::Abs(logarithm) < splat(x, 700));
  if (!hn::AllTrue(kDoubles, is_plain)) {
    std::array<std::array<double, kLanes<double>>, 2> lanes;
    hn::StoreU(x, kDoubles, lanes[0].data());
    hn::StoreU(y, kDoubles, lanes[1].data());
    std::ranges::transform(lanes[0], lanes[1], lanes[0].begin(), ::powf);
    result = hn::IfThenElse(is_plain, result, hn::LoadU(kDoubles, lanes[0].data()));
  }
  return hn::DemoteTo(hn::DFromV<FewFloats>(), result);
}

HWY_INLINE Floats power(Floats x, Floats y) {
  const hn::Half<Tag<float>> half;
  return hn::Combine(Tag<float>(), few_powers(hn::UpperHalf(half, x), hn::UpperHalf(half, y)),
                     few_powers(hn::LowerHalf(half, x), hn::LowerHalf(half, y)));
}

template <Doubles (*kFunction)(Doubles)>
Routine unary(DType type) {
  return type == DType::Float32 ? map_vectors<through_doubles<kFunction>, float, float>
                                : map_vectors<kFunction, double, double>;
}

template <Computed (*kFunction)(Computed)>
HWY_INLINE Floats computed(Floats x) {
  return kFunction(x).lanes;
}

template <Recorded (*kFunction)(Recorded)>
const LaneProgram& recorded() {
  static const LaneProgram& program = *[] {
    auto* const fresh = new LaneProgram;
    fresh->result = kFunction({*fresh, 0}).step;
    return fresh;
  }();
  return program;
}

template <Computed (*kComputed)(Computed), Recorded (*kRecorded)(Recorded)>
constexpr LaneFunction kBothForms{map_vectors<computed<kComputed>, float, float>,
                                  recorded<kRecorded>};

template <Accuracy kAccuracy>
std::optional<LaneFunction> lane_function(Op op, bool is_never_positive) {
  switch (op) {
    case Op::Exp:
      return is_never_positive ? kBothForms<exp_of_negative<kAccuracy>, exp_of_negative<kAccuracy>>
                               : kBothForms<exp<kAccuracy>, exp<kAccuracy>>;
    case Op::Sigmoid:
      return kBothForms<sigmoid<kAccuracy>, sigmoid<kAccuracy>>;
    case Op::Softplus:
      return kBothForms<softplus<kAccuracy>, softplus<kAccuracy>>;
    case Op::Expm1:
      return kBothForms<expm1, expm1>;
    case Op::Log:
      return kBothForms<log, log>;
    case Op::Sin:
      return kBothForms<sin<kAccuracy>, sin<kAccuracy>>;
    case Op::Cos:
      return kBothForms<cos<kAccuracy>, cos<kAccuracy>>;
    case Op::Tanh:
      return kBothForms<tanh, tanh>;
    case Op::Erf:
      return kBothForms<erf, erf>;
    default:
      return std::nullopt;
  }
}

double erf64(double x) { return std::erf(x); }
double power64(double x, double y) { return std::pow(x, y); }

template <typename T>
T remainder(T x, T y) {
  return std::fmod(x, y);
}

}  // namespace

std::optional<LaneFunction> find_in_lanes(Op op, FunctionUse use) {
  return (use.is_approximate ? lane_function<Accuracy::Half>
                             : lane_function<Accuracy::Single>)(op, use.is_never_positive);
}

Routine find(Op op, DType type) {
  const bool is_single = type == DType::Float32;
  if (const auto function = find_in_lanes(op, {}); function && is_single) return function->routine;
  switch (op) {
    case Op::Exp:
      return map_vectors<exp64, double, double>;
    case Op::Expm1:
      return map_vectors<expm164, double, double>;
    case Op::Log:
      return map_vectors<log64, double, double>;
    case Op::Sin:
      return map_vectors<sin64, double, double>;
    case Op::Cos:
      return map_vectors<cos64, double, double>;
    case Op::Tanh:
      return map_vectors<tanh64, double, double>;
    case Op::Sigmoid:
      return map_vectors<sigmoid64, double, double>;
    case Op::Softplus:
      return map_vectors<softplus64, double, double>;
    case Op::Tan:
      return unary<tan64>(type);
    case Op::Asin:
      return unary<asin64>(type);
    case Op::Acos:
      return unary<acos64>(type);
    case Op::Atan:
      return unary<atan64>(type);
    case Op::Sinh:
      return unary<sinh64>(type);
    case Op::Cosh:
      return unary<cosh64>(type);
    case Op::Asinh:
      return unary<asinh64>(type);
    case Op::Acosh:
      return unary<acosh64>(type);
    case Op::Atanh:
      return unary<atanh64>(type);
    case Op::Erf:
      return map_lanes<erf64, double, double>;
    case Op::Pow:
      return is_single ? map_vectors<power, float, float, float>
                       : map_lanes<power64, double, double, double>;
    case Op::Rem:
      return is_single ? map_lanes<remainder<float>, float, float, float>
                       : map_lanes<remainder<double>, double, double, double>;
    default:
      internal_error(fmt::format("no routine for {} of floats", traits(op).name));
  }
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find);
HWY_EXPORT(find_in_lanes);

std::optional<LaneFunction> find_lane_function(ir::Op op, FunctionUse use) {
  return HWY_DYNAMIC_DISPATCH(find_in_lanes)(op, use);
}

Routine find_transcendental(ir::Op op, DType type) { return HWY_DYNAMIC_DISPATCH(find)(op, type); }

}  // namespace onnxfuse::backend::cpu
#endif
