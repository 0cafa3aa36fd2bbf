#include "backend/cpu/microkernel.h"

#include "core/util.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/microkernel.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "backend/cpu/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMostVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 != 0 ? 4 : 2;
constexpr int64_t kCacheLine = 64;

// Four bytes in an int32, for a processor that has VNNI.
enum class DottedWord : int32_t {};

template <typename S>
using Lane = std::conditional_t<std::is_same_v<S, DottedWord>, int32_t, S>;

// Each lane of `a` holds four unsigned bytes, and of `b` four signed ones.
HWY_INLINE Vector<int32_t> add_byte_products(Vector<int32_t> a, Vector<int32_t> b,
                                             Vector<int32_t> total) {
  const Tag<int32_t> d;
  const Tag<int16_t> pairs;
  const auto a_pairs = hn::BitCast(Tag<uint16_t>(), a);
  const auto b_pairs = hn::BitCast(pairs, b);
  auto rest = hn::Zero(d);
  auto sum = hn::ReorderWidenMulAccumulate(d, hn::BitCast(pairs, hn::ShiftRight<8>(a_pairs)),
                                           hn::ShiftRight<8>(b_pairs), hn::Zero(d), rest);
  sum = hn::ReorderWidenMulAccumulate(d, hn::BitCast(pairs, a_pairs & splat(a_pairs, 0xFF)),
                                      hn::ShiftRight<8>(hn::ShiftLeft<8>(b_pairs)), sum, rest);
  return total + hn::RearrangeToOddPlusEven(sum, rest);
}

template <typename S, typename V>
HWY_INLINE V add_product(V a, V b, V total) {
  if constexpr (std::is_same_v<S, DottedWord>) {
    // Highway has this only in a target of its own, which would compile every routine once more.
    asm("vpdpbusd %2, %1, %0" : "+v"(total.raw) : "v"(a.raw), "v"(b.raw));
    return total;
  } else if constexpr (std::is_same_v<S, int32_t>) {
    return add_byte_products(a, b, total);
  } else {
    return hn::MulAdd(a, b, total);
  }
}

template <typename S, int kRows, int kVectors>
void multiply(const MicroProduct& product) {
  using T = Wide<Lane<S>>;
  const Tag<T> d;
  std::array<Vector<T>, static_cast<size_t>(kRows) * kVectors> totals;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) totals[i] = hn::Zero(d);

  const auto* panel = reinterpret_cast<const Lane<S>*>(product.panel);
  const std::byte* prefetch = product.prefetch;
  const int64_t depth = product.depth;
  const int64_t panel_stride = product.panel_stride;
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    std::array<const T*, kRows> rows;
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      rows[i] = reinterpret_cast<const T*>(product.rows[segment * product.segment_stride + i]) +
                product.skipped;
    }
    for (int64_t k = 0; k < depth; ++k, panel += panel_stride, prefetch += kCacheLine) {
      __builtin_prefetch(prefetch, 0, 2);
      std::array<Vector<T>, kVectors> columns;
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) columns[j] = load(d, panel + j * kLanes<T>);
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) {
        const Vector<T> factor = hn::Set(d, rows[i][k]);
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) {
          totals[i * kVectors + j] = add_product<S>(factor, columns[j], totals[i * kVectors + j]);
        }
      }
    }
  }

  auto* const out = reinterpret_cast<T*>(product.out);
  const int64_t out_stride = product.out_stride;
  const bool accumulates = product.accumulates;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    T* to = out + i / kVectors * out_stride + i % kVectors * kLanes<T>;
    hn::StoreU(accumulates ? hn::LoadU(d, to) + totals[i] : totals[i], d, to);
  }
}

template <typename S>
Microkernel choose(int64_t rows, int64_t columns) {
  static constexpr auto kTable = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array<Microkernel, sizeof...(kIndex)>{
        multiply<S, kIndex / kMostVectors + 1, kIndex % kMostVectors + 1>...};
  }(std::make_integer_sequence<int, kMicroRows * kMostVectors>());
  return kTable[(rows - 1) * kMostVectors + ceil_div(columns, kLanes<Wide<Lane<S>>>) - 1];
}

}  // namespace

Microkernel find_multiplier(DType type, int64_t rows, int64_t columns) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if (type == DType::Int32 && __builtin_cpu_supports("avx512vnni"))
    return choose<DottedWord>(rows, columns);
#endif
  if (type == DType::Int32) return choose<int32_t>(rows, columns);
  if (type == DType::Float16) return choose<Float16>(rows, columns);
  if (type == DType::BFloat16) return choose<BFloat16>(rows, columns);
  return type == DType::Float32 ? choose<float>(rows, columns) : choose<double>(rows, columns);
}

int64_t panel_vectors() { return kMostVectors; }

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_multiplier);
HWY_EXPORT(panel_vectors);

int64_t panel_unit(DType type) { return vector_bytes() / (type == DType::Float64 ? 8 : 4); }
int64_t panel_width(DType type) { return panel_unit(type) * HWY_DYNAMIC_DISPATCH(panel_vectors)(); }

Microkernel find_microkernel(DType type, int64_t rows, int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(find_multiplier)(type, rows, columns);
}

}  // namespace onnxfuse::backend::cpu
#endif
