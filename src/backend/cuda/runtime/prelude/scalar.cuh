// The scalar operations, each under the name that it has in ir/op.h.

template <typename T>
constexpr bool kIsFloat = kSame<T, f32> || kSame<T, f64>;

// Integers are combined without sign, so that overflow wraps.
template <typename T>
DEVICE auto wrapping(T value) {
  if constexpr (kSame<T, i32>) {
    return static_cast<u32>(value);
  } else if constexpr (kSame<T, i64>) {
    return static_cast<u64>(value);
  } else {
    return value;
  }
}

#define OPERATION       \
  template <typename T> \
  DEVICE T
#define COMPARISON      \
  template <typename T> \
  DEVICE i32

// Hides from ptxas how an integer was made. It can lose a negation when it joins two of Max or Min,
// and its remainder forgets that the least integer is its own absolute value.
OPERATION settled(T a) {
  if constexpr (sizeof(T) >= 4) {
    auto words = bitcast<Pack<u32, sizeof(T) / 4>>(a);
    asm("prmt.b32 %0, %0, 0, 0x3210;" : "+r"(words.at[0]));
    a = bitcast<T>(words);
  }
  return a;
}

OPERATION Neg(T a) { return -wrapping(a); }
OPERATION Add(T a, T b) { return wrapping(a) + wrapping(b); }
OPERATION Sub(T a, T b) { return wrapping(a) - wrapping(b); }
OPERATION Mul(T a, T b) { return wrapping(a) * wrapping(b); }
OPERATION MulAdd(T a, T b, T c) { return fma(a, b, c); }
OPERATION And(T a, T b) { return a & b; }
OPERATION Or(T a, T b) { return a | b; }
OPERATION Xor(T a, T b) { return a ^ b; }
OPERATION ShiftLeft(T a, T b) { return wrapping(b) < 8 * sizeof(T) ? wrapping(a) << b : 0; }
OPERATION ShiftRight(T a, T b) { return wrapping(b) < 8 * sizeof(T) ? wrapping(a) >> b : 0; }
OPERATION Select(i32 condition, T a, T b) { return condition ? a : b; }
COMPARISON Equal(T a, T b) { return a == b; }
COMPARISON Less(T a, T b) { return a < b; }
COMPARISON LessEqual(T a, T b) { return a <= b; }

OPERATION Abs(T a) {
  if constexpr (kIsFloat<T>) return fabs(a);
  return kSame<T, u64> || a > 0 ? a : Neg(a);
}

template <typename T>
DEVICE bool is_minus_one(T a) {
  return !kSame<T, u64> && a == T(-1);
}

OPERATION Div(T a, T b) {
  if constexpr (kIsFloat<T>) return a / b;
  return b == 0 ? 0 : is_minus_one(b) ? Neg(a) : a / b;
}

OPERATION Rem(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return fmod(a, b);
  } else {
    return b == 0 || is_minus_one(b) ? 0 : (kSame<T, i32> ? settled(a) : a) % b;
  }
}

OPERATION Pow(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return pow(base, exponent);
  } else {
    if (!kSame<T, u64> && static_cast<i64>(exponent) < 0 && Abs(base) != 1) return 0;
    T result = 1;
    for (auto left = wrapping(exponent); left != 0; left >>= 1, base = Mul(base, base)) {
      if (left & 1) result = Mul(result, base);
    }
    return result;
  }
}

OPERATION Max(T a, T b) { return a > b || a != a ? a : b; }
OPERATION Min(T a, T b) { return a < b || a != a ? a : b; }

#if __CUDA_ARCH__ >= 800
DEVICE f32 Max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

DEVICE f32 Min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

OPERATION Floor(T a) { return floor(a); }
OPERATION Ceil(T a) { return ceil(a); }
OPERATION Round(T a) { return rint(a); }
OPERATION Sqrt(T a) { return sqrt(a); }
OPERATION Exp(T a) { return exp(a); }
OPERATION Expm1(T a) { return expm1(a); }
OPERATION Log(T a) { return log(a); }
OPERATION Sin(T a) { return sin(a); }
OPERATION Cos(T a) { return cos(a); }
OPERATION Tan(T a) { return tan(a); }
OPERATION Asin(T a) { return asin(a); }
OPERATION Acos(T a) { return acos(a); }
OPERATION Atan(T a) { return atan(a); }
OPERATION Sinh(T a) { return sinh(a); }
OPERATION Cosh(T a) { return cosh(a); }
OPERATION Tanh(T a) { return tanh(a); }
OPERATION Asinh(T a) { return asinh(a); }
OPERATION Acosh(T a) { return acosh(a); }
OPERATION Atanh(T a) { return atanh(a); }
OPERATION Erf(T a) { return erf(a); }
OPERATION Softplus(T a) { return Max(a, T(0)) + log1p(exp(-fabs(a))); }

OPERATION Sigmoid(T a) {
  const T e = exp(-fabs(a));
  return (a < 0 ? e : T(1)) / (1 + e);
}

// What would be read back if `a` were stored as a `T`. Left to itself the compiler would work in
// 16 bits, and ptxas does not wrap a negation there.
template <typename T, typename Value>
DEVICE auto as_stored(Value a) {
  if constexpr (kSame<T, i8>) asm("cvt.s32.s8 %0, %0;" : "+r"(a));
  if constexpr (kSame<T, i16>) asm("cvt.s32.s16 %0, %0;" : "+r"(a));
  if constexpr (kSame<T, u16>) asm("cvt.u32.u16 %0, %0;" : "+r"(a));
  return widen(narrow<T>(a));
}

// The hardware's conversions saturate. Only that between 32-bit types makes 0 of a NaN.
template <typename To, typename From>
DEVICE To Cast(From a) {
  if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    if (sizeof(From) + sizeof(To) > 8 && a != a) return 0;
    if constexpr (kSame<To, i32>) return kSame<From, f32> ? __float2int_rz(a) : __double2int_rz(a);
    if constexpr (kSame<To, i64>) return kSame<From, f32> ? __float2ll_rz(a) : __double2ll_rz(a);
    if constexpr (kSame<To, u64>) return kSame<From, f32> ? __float2ull_rz(a) : __double2ull_rz(a);
  } else {
    return static_cast<To>(a);
  }
}

DEVICE i64 CheckIndex(Control* control, i32 origin, i64 index, i64 extent, i32 matters = 1) {
  const i64 counted = index < 0 ? index + extent : index;
  if (wrapping(counted) < wrapping(extent)) return counted;
  if (matters) report_fault(control, origin, index, -extent, extent);
  return 0;
}

DEVICE i64 CheckPosition(Control* control, i32 origin, i64 position, i64 extent, i32 matters = 1) {
  if (wrapping(position) < wrapping(extent)) return position;
  if (matters) report_fault(control, origin, position, 0, extent);
  return 0;
}

// Forms for results that will be rounded to a half type, within an ulp of that.
namespace approximate {

DEVICE f32 exp2(f32 a) {
  asm("ex2.approx.f32 %0, %0;" : "+f"(a));
  return a;
}

DEVICE f32 Exp(f32 a) { return exp2(a * 1.442695041F); }

DEVICE f32 Div(f32 a, f32 b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

DEVICE f32 Sigmoid(f32 a) {
  const f32 e = Exp(-fabs(a));
  f32 inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1 + e));
  return a < 0 ? e * inverse : inverse;
}

// The complement is a power of two, which keeps its tail accurate for GELU.
DEVICE f32 Erf(f32 a) {
  const f32 x = fminf(fabs(a), 4);
  f32 exponent = fmaf(x, 0.0002602646F, -0.004251303F);
  exponent = fmaf(fmaf(exponent, x, 0.03187201F), x, -0.15029894F);
  exponent = fmaf(fmaf(exponent, x, -0.9180812F), x, -1.627917F);
  f32 complement;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(complement) : "f"(exponent * x));
  return !(fabs(a) >= 0x1p-7F) ? a * 1.12837917F : copysignf(1 - complement, a);
}

DEVICE f32 Softplus(f32 a) {
  const f32 e = Exp(-fabs(a));
  f32 logarithm;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(logarithm) : "f"(1 + e));
  // The hardware's logarithm has an absolute error, which would swamp a small result.
  return fmaf(e < 0x1p-6F ? e : logarithm, e < 0x1p-6F ? fmaf(e, -0.5F, 1) : 0.693147181F,
              fmaxf(a, 0));
}

}  // namespace approximate
